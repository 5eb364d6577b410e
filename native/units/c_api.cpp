// Compiled as one file, since most of a small file's time goes to the standard library's headers.
#include "c_api/c_api.cpp"
