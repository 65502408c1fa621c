/* Who waits for whom. */
#include <assert.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission.c"

enum { LIMIT = 2, THREADS = 12 };
static atomic_int inside, most_inside, steered, queued;

static void steer(Steering *steering, int busy_cpus) { steering->cpu = 1, steered++; }
static void begin(Steering *steering) { queued++; }
static void end(Steering *steering) { steered -= steering->cpu, queued--; }
static _Thread_local int own_cpu;
static int wake_cpu(bool steerable) { return own_cpu; }
static _Thread_local PrioritySource own_source;
static PrioritySource source(void) { return own_source; }
static const oarlock_api pool = {.internal = &(Hooks){NULL, begin, end, steer, wake_cpu, .priority_source = source}};

static int never(void *unused) { return 0; }

/* Keeps the run from losing patience, however long its peers stall. */
static int patient(void *ticket)
{
    pthread_mutex_lock(&lock);
    ((Ticket *)ticket)->peer_finished = 1;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int when_asked_twice(void *times)
{
    assert(queued == 1 && pthread_mutex_trylock(&lock) == 0);
    pthread_mutex_unlock(&lock);
    return ++*(int *)times == 2;
}

static void *run_often(void *cpu)
{
    own_cpu = (intptr_t)cpu;
    for (int turn = 0; turn < 100; turn++) {
        Ticket ticket;
        admit(&pool, &ticket, 100 + turn, LIMIT, (StopCheck){patient, &ticket});
        const int now = ++inside;
        if (now > most_inside) most_inside = now;
        usleep(50);
        inside--;
        dismiss(&pool, &ticket);
    }
    return NULL;
}

static void peers_take_turns(void)
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, run_often, (void *)(i % 3));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(most_inside <= LIMIT && !first && !steered && !queued);
}

static void others_pass_a_full_queue(void)
{
    Ticket stuck[LIMIT], passing;
    for (int i = 0; i < LIMIT; i++) admit(&pool, &stuck[i], 1000, LIMIT, (StopCheck){never, NULL});
    admit(&pool, &passing, 10, LIMIT, (StopCheck){when_asked_twice, NULL}), dismiss(&pool, &passing);
    admit(&pool, &passing, 100000, LIMIT, (StopCheck){when_asked_twice, NULL}), dismiss(&pool, &passing);
    int times = 0;
    admit(&pool, &passing, 1000, LIMIT, (StopCheck){when_asked_twice, &times}), dismiss(&pool, &passing);
    assert(times == 2);
    const pid_t child = fork();
    if (!child) {
        admit(&pool, &passing, 1000, LIMIT, (StopCheck){never, NULL});
        dismiss(&pool, &stuck[0]), dismiss(&pool, &passing);
        _exit(first != NULL);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    for (int i = 0; i < LIMIT; i++) dismiss(&pool, &stuck[i]);
    assert(!first);
}

static void a_run_on_the_freed_cpu_passes_but_only_a_few_times(void)
{
    enum { NEAR = PASSES_PER_CORE + 1 };
    pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
    Ticket running, far = {.work = 1, .limit = 1, .cpu = 1, .woken = &woken}, near[NEAR], *last = &running;
    admit(&pool, &running, 1, 1, (StopCheck){never, NULL});
    *link_to(NULL) = &far;
    for (int i = 0; i < NEAR; i++) near[i] = (Ticket){.work = 1, .limit = 1, .woken = &woken}, *link_to(NULL) = &near[i];
    for (int i = 0; i < PASSES_PER_CORE; last = &near[i++]) {
        dismiss(&pool, last);
        assert(near[i].admitted && !near[i + 1].admitted && !far.admitted);
    }
    dismiss(&pool, last);
    assert(far.admitted && !near[NEAR - 1].admitted);
    dismiss(&pool, &far), dismiss(&pool, &near[NEAR - 1]);
    assert(near[NEAR - 1].admitted && !first);
}

static void *run_once(void *priority)
{
    Ticket ticket;
    own_source = priority;
    admit(&pool, &ticket, 1, 1, (StopCheck){patient, &ticket});
    assert(ticket.priority == PRIORITY_HIGH);
    dismiss(&pool, &ticket);
    return NULL;
}

static void higher_runs_pass_and_so_do_raised_ones(void)
{
    enum { WAITERS = 3 };
    _Atomic int priorities[WAITERS];
    pthread_t threads[WAITERS];
    Ticket low, passing;
    own_source = fixed_priority(PRIORITY_LOW);
    admit(&pool, &low, 1, 1, (StopCheck){never, NULL});
    for (int i = 0; i < WAITERS; i++) {
        priorities[i] = PRIORITY_LOW;
        pthread_create(&threads[i], NULL, run_once, &priorities[i]);
        while (queued <= i) usleep(100);
    }
    for (int priority = PRIORITY_NORMAL; priority <= PRIORITY_HIGH; priority++) {
        own_source = fixed_priority(priority);
        admit(&pool, &passing, 1, 1, (StopCheck){when_asked_twice, NULL}), dismiss(&pool, &passing);
    }
    for (int i = 0; i < WAITERS; i++) { /* the watcher, and then one that is not its successor */
        priorities[i] = PRIORITY_HIGH;
        pthread_join(threads[i], NULL);
        assert(queued == WAITERS - 1 - i);
    }
    dismiss(&pool, &low);
    assert(!first && !watcher);
}

static void *run_in_scope(void *terms)
{
    Ticket ticket;
    admit(&pool, &ticket, 1, 1, (StopCheck){patient, &ticket, terms});
    assert(scope_stop(terms));
    dismiss(&pool, &ticket);
    return NULL;
}

static void a_run_leaves_when_its_scope_stops(void)
{
    ScopeTerms scopes[2] = {{FOREVER}, {FOREVER}};
    pthread_t threads[2];
    Ticket running;
    own_source = NULL;
    admit(&pool, &running, 1, 1, (StopCheck){never, NULL});
    for (int i = 0; i < 2; i++) {
        pthread_create(&threads[i], NULL, run_in_scope, &scopes[i]);
        while (queued <= i) usleep(100);
    }
    for (int i = 1; i >= 0; i--) { /* one that is not the watcher, and then the watcher */
        scope_cancel(&scopes[i]);
        pthread_join(threads[i], NULL);
        assert(queued == i);
    }
    dismiss(&pool, &running);
    assert(!first && !watcher);
}

int main(void)
{
    peers_take_turns();
    others_pass_a_full_queue();
    a_run_on_the_freed_cpu_passes_but_only_a_few_times();
    higher_runs_pass_and_so_do_raised_ones();
    a_run_leaves_when_its_scope_stops();
}
