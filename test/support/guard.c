/* Apart from gpu.c: the runner calls these, and must not make its programs link the driver. */
#include "gpu.h"

#include "../../tools/simulator/uvm/device.h"

#include <dlfcn.h>

bool gpu_loads_simulator(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return driver && dlsym(driver, UVM_DEVICE_SYMBOL);
}

void gpu_need_managed(void)
{
    if (!test_managed_allowed() && !gpu_loads_simulator())
        test_skip("managed memory can hang a shared card; on your own, pass --managed");
}
