/* The scenarios of threads that wait for a permit. */
#define _GNU_SOURCE
#include "harness.h"

#include <sched.h>

#include "brackets.h"
#include "permits.h"

/* turns: callers that never leave still all get to compute, with blocks and overdrafts among them, on their own CPUs. */

enum { CALLERS = 40 };
static atomic_int have_started;

static int sometimes(void *asked)
{
    return ++*(int *)asked % 3 == 0;
}

static void *greedy_thread(void *index)
{
    int asked = 0;
    if ((intptr_t)index % 2) /* these leave the line and come back, or overdraw */
        thread_swap_stop_check((StopCheck){sometimes, &asked});
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    api->enter();
    (void)ADD(&have_started, 1);
    for (int step = 0; PEEK(&have_started) < CALLERS || time_remains(); step++) {
        compute_for(20 * MICROSECOND);
        api->checkpoint();
        CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
        if ((intptr_t)index % 8 == 0 && step % 50 == 49) {
            api->block_begin();
            api->enter();
            api->leave();
            api->block_end();
        }
    }
    api->leave();
    return NULL;
}

static void test_turns(void)
{
    on_threads(CALLERS, greedy_thread);
}

/* recall: with every permit held, waiters leave the line when their scope is cancelled or expires, and others stay. */

static void *wait_in_scope(void *terms)
{
    return permit_wait(&(Turn){.scope = terms, .steerable = true}, FOREVER) ? terms : NULL;
}

static void *outcome_of(pthread_t thread)
{
    void *outcome;
    CHECK(pthread_join(thread, &outcome) == 0);
    return outcome;
}

static void test_recall(void)
{
    ScopeTerms lasting = {FOREVER};
    while (permit_try()) {}
    pthread_t stays = start(wait_in_scope, &lasting);
    do {
        ScopeTerms cancelled = {FOREVER}, expiring = {clock_now() + 200 * MICROSECOND};
        pthread_t first = start(wait_in_scope, &cancelled), second = start(wait_in_scope, &expiring);
        usleep(clock_now() % 200);
        scope_cancel(&cancelled);
        permits_recall_stopped();
        CHECK(!outcome_of(first) && !outcome_of(second));
    } while (time_remains());
    permit_release();
    CHECK(outcome_of(stays) == &lasting);
    for (int i = 0; i < permits.total; i++)
        permit_release();
}

/* nearby: a permit goes to a waiter on the CPU that is being left, but the first in line is passed only for a slice. */

typedef struct {
    int cpu;
    Turn turn;
    pthread_t thread;
} Caller;

static _Atomic(Caller *) last_served;

static void pin(int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void *wait_on_own_cpu(void *arg)
{
    Caller *caller = arg;
    pin(caller->cpu);
    permit_wait(&caller->turn, FOREVER);
    last_served = caller;
    return NULL;
}

/* Hands on a permit from `here`, with one caller on `there` first in line and one on `here` behind it. */
static int cpu_served_first(int here, int there, Nanos due)
{
    Caller callers[] = {{there, {.due = due}}, {here, {.due = due + 1}}};
    last_served = NULL;
    for (int i = 0; i < 2; i++) {
        CHECK(pthread_create(&callers[i].thread, NULL, wait_on_own_cpu, &callers[i]) == 0);
        while (PEEK(&permits.waiting) <= i)
            usleep(100);
    }
    usleep(5000); /* more than a slice */
    CHECK(permit_is_due(0, PRIORITY_NORMAL) == (due < clock_now()));
    permit_hand_on();
    while (!last_served)
        usleep(100);
    int cpu = last_served->cpu;
    permit_hand_on();
    for (int i = 0; i < 2; i++)
        pthread_join(callers[i].thread, NULL);
    return cpu;
}

static void test_nearby(void)
{
    cpu_set_t allowed;
    int cpus[2], found = 0;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[found++] = cpu;
    CHECK(found == 2);
    cpu_set_t after;
    CHECK(move_to_cpu(cpus[1]) && sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&allowed, &after));
    pin(cpus[0]);
    CHECK(!move_to_cpu(cpus[1]) && current_cpu() == cpus[0]);
    while (permit_try()) {}
    CHECK(cpu_served_first(cpus[0], cpus[1], clock_now() + 1000 * SECOND) == cpus[0]);
    CHECK(cpu_served_first(cpus[0], cpus[1], clock_now()) == cpus[1]);
    for (int i = 0; i < permits.total; i++)
        permit_release();
}

const Scenario permit_line_scenarios[] = {
    {"turns", test_turns},
    {"recall", test_recall},
    {"nearby", test_nearby},
    {NULL},
};
