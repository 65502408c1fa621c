/* The name that Paddle's later 1.x releases gave to c_api.h. */
#include "c_api.h"
