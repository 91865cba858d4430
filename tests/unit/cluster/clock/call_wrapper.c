// Copies the wrapper to a new page, as into a vDSO, and prints what it makes of a fixed time.
// Arguments: a clock's id, is_proving, and a shift and an offset each for the date and the timers.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define CODE_BYTES 192
extern const char kwokfast_wrapper[];

static int original(clockid_t clock, struct timespec *time) {
    *time = (struct timespec){1800000000, 999999999};
    return clock == 5 + 16 ? -22 : 0;
}

int main(int count, char **words) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int64_t *settings = (int64_t *)(page + CODE_BYTES);
    memcpy(page, kwokfast_wrapper, CODE_BYTES);
    settings[0] = (int64_t)original;
    for (int at = 2; at < count; at++) settings[at - 1] = atoll(words[at]);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + 4096);
    struct timespec time;
    int result = ((int (*)(clockid_t, struct timespec *))page)(atoi(words[1]), &time);
    printf("%d %lld %ld\n", result, (long long)time.tv_sec, time.tv_nsec);
}
