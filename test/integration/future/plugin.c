#include "future.h"

int future_plugin_call(double *seen)
{
    return cuFutureLaunch(FUTURE_ARGUMENTS, seen);
}
