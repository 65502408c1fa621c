#include "thread.h"

_Thread_local Thread this_thread;
