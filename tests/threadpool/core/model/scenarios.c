/* Small uses of the real core, for the checker to run in every order; and platform.h, on the checker's threads. */
#include "brackets.h"
#include "helpers.h"
#include "loop.h"
#include "pool.h"
#include "preemption.h"
#include "spawning.h"
#include "team.h"

static bool teammates_start;

void *allocate_lines(size_t size) { return model_allocate(size); }
void futex_wake(atomic_uint *word) { model_wake(word); }
void thread_set_up(const char *kind, int number) {}
int current_cpu(void) { return -1; }
int process_cpu_count(void) { return 0; }
bool process_has_cpu(int cpu) { return false; }
bool move_to_cpu(int cpu) { return false; }
void steer_to_this_cpu(Steering *steering, int busy_cpus) {}
void steering_undo(Steering *steering) {}
void cpu_offer(void) {}
Probe probe_self(void) { return (Probe){0}; }
Nanos probe_cpu_time(Probe probe) { return 0; }
bool probe_is_runnable(Probe probe) { return false; }
void platform_init(void) {}
void platform_after_fork(void) {}

/* A wait times out only on a thread that a scenario has marked in `batch`, and there at once. */
void futex_wait(atomic_uint *word, unsigned expected, Nanos timeout)
{
    if (timeout == FOREVER)
        model_wait(word, expected);
    else if (!this_thread.batch)
        do /* a spurious wake-up would pass for a timeout, and use up the checker's threads */
            model_wait(word, expected);
        while (PEEK(word) == expected);
}

static void *help_until_stopped(void *lane);

/* Only workers and teammates start, and the helper of one scenario.
 * With no monitor and no timeouts, nothing can mend a missed wake-up: it is a deadlock. */
bool thread_start(void *(*main)(void *), void *arg, bool takes_signals)
{
    bool starts = takes_signals || teammates_start || main == help_until_stopped;
    if (starts)
        model_start(main, arg);
    return starts;
}

void *thread_state(size_t *size)
{
    *size = sizeof this_thread;
    return &this_thread;
}

/* The deque: each item is taken exactly once, and its taker sees what its pusher wrote. */

enum { ITEMS = 4 };
static Deque deque;
static int takers[ITEMS];

static void take(int *item)
{
    if (item) {
        model_check(++*item == 1);
        model_read(item);
    }
}

static void *thief(void *steals)
{
    for (intptr_t i = 0; i < (intptr_t)steals; i++)
        take(deque_steal(&deque));
    return NULL;
}

/* In a script, p is a push, o an offer, and - a pop. */
static void own_deque(const char *script, int thieves, intptr_t steals)
{
    memset(takers, 0, sizeof takers);
    deque_grow(&deque, 0, 0); /* or a weakened order would show as a crash, with no verdict */
    while (thieves--)
        model_start(thief, (void *)steals);
    int pushed = 0;
    for (; *script; script++) {
        if (*script == '-') {
            take(deque_pop(&deque));
        } else {
            model_write(&takers[pushed]);
            (*script == 'p' ? deque_push : deque_offer)(&deque, &takers[pushed++]);
        }
    }
    model_await_threads();
    for (int *item; (item = deque_pop(&deque));)
        take(item);
    while (pushed--)
        model_check(takers[pushed] == 1);
}

static void last_items(void) { own_deque("oo--", 1, 2); }
static void two_thieves(void) { own_deque("pp-", 2, 1); }
static void wrap_and_grow(void) { own_deque("oooo-", 1, 2); }

/* The sleep protocol: every task runs, whenever it arrives. */

typedef struct Task {
    struct Task *needs;
    bool declares;
    Latch done;
} Task;

static void await(Task *task)
{
    while (!latch_sleep(&task->done, FOREVER)) {}
    model_read(task);
}

static void serve(Worker *worker)
{
    while (worker_await_tasks(worker))
        for (Task *task; (task = worker_next_task(worker));) {
            if (task->declares)
                thread_block_begin();
            if (task->needs)
                await(task->needs);
            if (task->declares)
                thread_block_end();
            model_write(task);
            latch_count_down(&task->done, 1);
        }
}

static void run_two(int seats, bool first_needs_second, bool declares)
{
    static Task first, second;
    first = (Task){first_needs_second ? &second : NULL, declares};
    latch_reset(&first.done, 1);
    latch_reset(&second.done, 1);
    permits_reset(1, 0); /* nobody spins */
    Pool *pool = pool_create(seats, serve);
    pool_submit(pool, &first);
    if (!first_needs_second)
        await(&first);
    pool_submit(pool, &second);
    await(&first);
    await(&second);
    pool_abandon(pool);
    model_await_threads();
}

static void going_to_sleep(void) { run_two(1, false, false); }
static void searcher_leaves(void) { run_two(2, true, false); }
static void worker_blocks(void) { run_two(1, true, true); }

/* The queues of other priorities: no wake-up is missed, each entry is taken once, and a higher task gets a seat. */

typedef struct Entry {
    struct Entry *needs;
    int takers;
    Latch started, done;
} Entry;

static Entry entries[3];

static void await_latch(Latch *latch)
{
    while (!latch_sleep(latch, FOREVER)) {}
}

static void run_entry(Entry *entry)
{
    model_write(entry);
    model_check(++entry->takers == 1);
    latch_count_down(&entry->started, 1);
    if (entry->needs)
        await_latch(&entry->needs->done);
    latch_count_down(&entry->done, 1);
}

static void serve_entries(Worker *worker)
{
    while (worker_await_tasks(worker))
        for (Entry *entry; (entry = worker_next_task(worker));)
            run_entry(entry);
}

static Pool *pool_for_entries(int seats)
{
    for (int i = 0; i < 3; i++) {
        entries[i] = (Entry){0};
        latch_reset(&entries[i].started, 1);
        latch_reset(&entries[i].done, 1);
    }
    permits_reset(1, 0);
    return pool_create(seats, serve_entries);
}

static void finish_entries(Pool *pool, int count)
{
    while (count--)
        await_latch(&entries[count].done);
    pool_abandon(pool);
    model_await_threads();
}

static void first_low_task(void)
{
    Pool *pool = pool_for_entries(1);
    pool_submit(pool, &entries[0]);
    await_latch(&entries[0].done);
    pool_inject(pool, &entries[1], PRIORITY_LOW);
    finish_entries(pool, 2);
}

static void high_taken_back(void)
{
    Pool *pool = pool_for_entries(1);
    pool_inject(pool, &entries[0], PRIORITY_LOW);
    pool_inject(pool, &entries[1], PRIORITY_HIGH);
    pool_hurry(pool, &entries[2], PRIORITY_HIGH);
    Entry *newest = pool_take_back(pool, PRIORITY_HIGH);
    if (newest)
        pool_inject(pool, newest, PRIORITY_HIGH);
    finish_entries(pool, 3);
}

static void seat_beside_low(void)
{
    Pool *pool = pool_for_entries(1);
    entries[0].needs = &entries[1];
    pool_inject(pool, &entries[0], PRIORITY_LOW);
    await_latch(&entries[0].started);
    pool_inject(pool, &entries[1], PRIORITY_HIGH);
    finish_entries(pool, 2);
}

/* A loan holds, however it falls against the worker's own change of priority. */

static void *lend_high(void *worker)
{
    worker_lend_priority(worker, PRIORITY_HIGH);
    return NULL;
}

static void loan_meets_change(void)
{
    Worker *worker = allocate_lines(sizeof *worker);
    worker->pool = allocate_lines(sizeof *worker->pool);
    worker_restore_lent_priority(worker, PRIORITY_LOW);
    model_start(lend_high, worker);
    worker_set_priority(worker, PRIORITY_LOW);
    model_await_threads();
    model_check(PEEK(&worker->priority) == PRIORITY_HIGH);
}

/* A waiter for a permit that never comes is recalled, whenever its scope is cancelled. */

static void *wait_in_scope(void *terms)
{
    model_check(!permit_wait(&(Turn){.scope = terms}, FOREVER));
    return NULL;
}

static void cancelled_in_line(void)
{
    static ScopeTerms terms = {.deadline = FOREVER};
    POKE(&terms.cancelled, false);
    permits_reset(1, 1);
    model_start(wait_in_scope, &terms);
    scope_cancel(&terms);
    permits_recall_stopped();
    model_await_threads();
    model_check(PEEK(&permits.waiting) == 0);
}

/* Spawn and join: each task runs once, and a join that waits runs only what descends from its own task. */

enum { PARENT, CHILD, STRANGER, TASKS };
static int runs[TASKS];

static void run_task(void *arg)
{
    int *task_runs = arg;
    model_check(++*task_runs == 1 && !(task_runs == &runs[STRANGER] && this_thread.future == &runs[PARENT]));
    model_write(task_runs);
}

static void spawn_and_join(int *task_runs, oarlock_task_fn fn)
{
    static oarlock_task tasks[TASKS];
    task_spawn(&tasks[task_runs - runs], fn, task_runs);
    void *outer = this_thread.future;
    this_thread.future = task_runs;
    task_join(&tasks[task_runs - runs]);
    this_thread.future = outer;
    model_read(task_runs);
    model_check(*task_runs == 1);
}

static void run_parent(void *task_runs)
{
    spawn_and_join(&runs[CHILD], run_task);
    run_task(task_runs);
}

static void *steal_then_spawn(void *unused)
{
    thread_enter_with_permit();
    for (int tries = 0; tries < 4 && !task_steal_and_run(&this_thread); tries++) {}
    spawn_and_join(&runs[STRANGER], run_task);
    thread_leave();
    return NULL;
}

static void join_meets_thief(void)
{
    memset(runs, 0, sizeof runs);
    permits_reset(2, 2);
    thread_enter_with_permit();
    model_start(steal_then_spawn, NULL);
    spawn_and_join(&runs[PARENT], run_parent);
    thread_leave();
    model_await_threads();
}

/* Eviction: of the helpers that see one permit owed, one leaves. */

static int evicted;

static void *look_for_debts(void *unused)
{
    for (int looks = 0; looks < 2; looks++)
        if (eviction_begin(PRIORITY_NORMAL)) {
            evicted++;
            permit_hand_on();
            eviction_end();
            break;
        }
    return NULL;
}

static void one_helper_leaves(void)
{
    evicted = 0;
    permits_reset(4, 4);
    permit_force();
    for (int helper = 0; helper < 3; helper++)
        model_start(look_for_debts, NULL);
    model_await_threads();
    model_check(evicted == 1);
}

/* The line: a waiter is moved up while the one permit changes hands. Nobody is forgotten, and no two hold it. */

static _Atomic int levels[3];

static void *take_a_turn(void *level)
{
    thread_follow_priority(level);
    thread_enter();
    model_write(&permits.total);
    thread_leave();
    return NULL;
}

static void raised_in_line(void)
{
    permits_reset(1, 1);
    POKE(&levels[0], PRIORITY_LOW);
    POKE(&levels[1], PRIORITY_LOW);
    thread_follow_priority(&levels[0]);
    thread_enter_with_permit();
    model_start(take_a_turn, &levels[1]);
    model_start(take_a_turn, &levels[2]);
    model_write(&permits.total);
    POKE(&levels[1], PRIORITY_HIGH);
    thread_checkpoint();
    model_write(&permits.total);
    thread_leave();
    model_await_threads();
    model_check(PEEK(&permits.free) == 1 && !PEEK(&permits.waiters.low) && !PEEK(&permits.waiters.high));
}

/* Giving way: a low caller's permit goes to a helper of a higher loop, and comes back. Each item runs once. */

static int item_runs[3];
static atomic_uint helper_rounds;
static atomic_bool helper_must_stop, helper_stopped;
static Latch loop_done;

static void run_items(void *unused, int lane, size_t start, size_t stop)
{
    for (size_t i = start; i < stop; i++) {
        item_runs[i]++;
        model_write(&item_runs[i]);
    }
}

static void *help_until_stopped(void *lane)
{
    Thread *self = &this_thread;
    *self = (Thread){.helper_lane = 1, .has_permit = true, .depth = 1, .loops = 1};
    for (Lookout lookout = {1}; !atomic_load(&helper_stopped);) {
        thread_begin_helping(self, helper_await_call(1));
        if (atomic_load(&helper_must_stop)) {
            atomic_store(&helper_stopped, true); /* it keeps its permit */
        } else {
            for (int looks = 0; looks < 3 && !self->evicted; looks++) {
                Board *board = boards_search(&lookout, self->counted_priority);
                if (board)
                    board_help(board, &lookout, self);
            }
            thread_end_helping(self);
            helper_hand_back_permit(1, false);
            if (self->evicted)
                eviction_end();
            self->evicted = false;
        }
        atomic_fetch_add(&helper_rounds, 1);
        futex_wake(&helper_rounds);
    }
    return NULL;
}

static void *run_higher_loop(void *unused)
{
    thread_enter_with_permit();
    for (int i = 0; i < 3; i++)
        model_write(&item_runs[i]);
    loop_run(3, 1, run_items, NULL);
    for (int i = 0; i < 3; i++) {
        model_read(&item_runs[i]);
        model_check(item_runs[i] == 1);
    }
    thread_leave();
    latch_count_down(&loop_done, 1);
    return NULL;
}

static void low_gives_way(void)
{
    memset(item_runs, 0, sizeof item_runs);
    permits_reset(2, 2);
    boards_reset();
    latch_reset(&loop_done, 1);
    POKE(&levels[0], PRIORITY_LOW);
    thread_follow_priority(&levels[0]);
    thread_enter_with_permit();
    helpers_init(help_until_stopped);
    helpers_start();
    model_start(run_higher_loop, NULL);
    for (int steps = 0; steps < 12; steps++)
        thread_checkpoint();
    thread_leave();
    while (!latch_sleep(&loop_done, FOREVER)) {}
    atomic_store(&helper_must_stop, true);
    for (unsigned seen; seen = atomic_load(&helper_rounds), !atomic_load(&helper_stopped) && !helpers_recruit(1);)
        futex_wait(&helper_rounds, seen, FOREVER);
    model_await_threads();
    model_check(PEEK(&permits.free) == 1);
}

/* Boards: threads that find every rack full add one, and each gets a board of its own. */

static void *use_a_board(void *unused)
{
    Board *board = board_take();
    model_write(&board->index);
    board_release(board);
    return NULL;
}

static void racks_grow(void)
{
    permits_reset(1, 0);
    boards_reset();
    for (int thread = 0; thread < 3; thread++)
        model_start(use_a_board, NULL);
    model_await_threads();
    model_check(boards_in_use() == 0);
}

/* Teams: the members run at once, each sees what the leader wrote, and the leader sees what they wrote. */

typedef struct {
    Latch arrived;
    int input, outputs[2];
    bool lets_retire;
} Meeting;

static int meetings_open;

static void attend(void *arg, int member)
{
    Meeting *meeting = arg;
    model_read(&meeting->input);
    model_check(member || ++meetings_open == 1);
    latch_count_down(&meeting->arrived, 1);
    while (!latch_sleep(&meeting->arrived, FOREVER)) {}
    meetings_open -= !member;
    model_write(&meeting->outputs[member]);
    if (member && meeting->lets_retire)
        this_thread.batch = meeting;
}

static void meet(int number, bool lets_retire)
{
    static Meeting meetings[3];
    Meeting *meeting = &meetings[number];
    meeting->lets_retire = lets_retire;
    latch_reset(&meeting->arrived, 2);
    model_write(&meeting->input);
    model_check(team_run_within(SECOND, 2, attend, meeting) == 0);
    model_read(&meeting->outputs[1]);
}

static void begin_meetings(void)
{
    permits_reset(1, 0); /* nobody spins, and no helper starts */
    teams_reset();
    teammates_start = true;
    meetings_open = 0;
}

static void end_meetings(void)
{
    meet(2, true);
    model_await_threads();
    model_check(atomic_load(&permits.free) == 1);
}

static void teammate_sleeps(void)
{
    begin_meetings();
    meet(0, false);
    end_meetings();
}

static void teammate_retires(void)
{
    begin_meetings();
    meet(0, true);
    end_meetings();
}

static void *lead_meeting(void *done)
{
    meet(1, false);
    latch_count_down(done, 1);
    return NULL;
}

static void two_leaders(void)
{
    static Latch done;
    begin_meetings();
    latch_reset(&done, 1);
    model_start(lead_meeting, &done);
    meet(0, false);
    while (!latch_sleep(&done, FOREVER)) {}
    end_meetings();
}

Scenario scenario_named(const char *name)
{
#define OFFER(scenario) if (strcmp(name, #scenario) == 0) return scenario
    OFFER(one_helper_leaves);
    OFFER(raised_in_line);
    OFFER(low_gives_way);
    OFFER(racks_grow);
    OFFER(last_items);
    OFFER(two_thieves);
    OFFER(wrap_and_grow);
    OFFER(going_to_sleep);
    OFFER(searcher_leaves);
    OFFER(worker_blocks);
    OFFER(first_low_task);
    OFFER(high_taken_back);
    OFFER(seat_beside_low);
    OFFER(loan_meets_change);
    OFFER(cancelled_in_line);
    OFFER(join_meets_thief);
    OFFER(teammate_sleeps);
    OFFER(teammate_retires);
    OFFER(two_leaders);
    return NULL;
}
