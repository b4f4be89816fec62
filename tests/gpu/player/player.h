// What a kernel's build and the player, which is built once, know of each other.
#include <stddef.h>

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace player {
enum Access { READ, WRITE, ATOMIC };

// Ends the launch. The message is formatted as by printf.
[[noreturn]] __attribute__((cold)) void fail(const char* message, ...);
void note(const void* element, Access access);
void share(const void* start, size_t size, size_t item_size);
// `place` tells the calls in a kernel's text apart.
void barrier(int place);
unsigned long long shuffle(int place, unsigned mask, unsigned long long value, int source);
}  // namespace player
