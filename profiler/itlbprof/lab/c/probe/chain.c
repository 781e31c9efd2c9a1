/* Writes a cycle of jumps, one to a cache line, and times it. x86-64 only. */
#if defined(__x86_64__)

#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#define MOST_ATTEMPTS 4

typedef void (*chain_function)(uint64_t laps);

static const uint8_t BRANCH_TARGET[] = {0xf3, 0x0f, 0x1e, 0xfa}; /* endbr64 */
static const uint8_t JUMP[] = {0xe9};                            /* jmp rel32 */
static const uint8_t NEXT_LAP[] = {0x48, 0xff, 0xcf, 0x0f, 0x85}; /* dec %rdi; jnz rel32 */
static const uint8_t RETURN = 0xc3;

static uint8_t *put_branch(uint8_t *at, const uint8_t *opcode, size_t size, const uint8_t *target)
{
    uint8_t *end = at + size + sizeof(int32_t);
    int32_t distance = (int32_t)(target - end);
    memcpy(at, opcode, size);
    memcpy(at + size, &distance, sizeof distance);
    return end;
}

/* The chain visits region + offsets[i] in order; count is at least 2. Returns 0 or an errno.
 * The region is never writable and executable at once. */
int itlb_write_chain(uint8_t *region, size_t size, const uint32_t *offsets, size_t count)
{
    if (mprotect(region, size, PROT_READ | PROT_WRITE))
        return errno;
    uint8_t *first = region + offsets[0] + sizeof BRANCH_TARGET;
    memcpy(region + offsets[0], BRANCH_TARGET, sizeof BRANCH_TARGET);
    put_branch(first, JUMP, sizeof JUMP, region + offsets[1]);
    for (size_t i = 1; i + 1 < count; i++)
        put_branch(region + offsets[i], JUMP, sizeof JUMP, region + offsets[i + 1]);
    *put_branch(region + offsets[count - 1], NEXT_LAP, sizeof NEXT_LAP, first) = RETURN;
    return mprotect(region, size, PROT_READ | PROT_EXEC) ? errno : 0;
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static long preemptions(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
}

/* The nanoseconds that `laps` laps take, after as many to warm caches and predictors.
 * A timing during which another task had the CPU is taken again; -1 if none was left alone. */
int64_t itlb_time_chain(void *entry, uint64_t laps)
{
    chain_function chain = (chain_function)entry;
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        long earlier = preemptions();
        chain(laps);
        int64_t start = now_ns();
        chain(laps);
        int64_t elapsed = now_ns() - start;
        if (preemptions() == earlier)
            return elapsed;
    }
    return -1;
}

#endif
