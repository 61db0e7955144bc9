subdir('standins')
