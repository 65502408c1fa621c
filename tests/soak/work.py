"""The kinds of work that the soak's threads choose from. Each checks its own results, and waits for all it starts."""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import pickle
import random
import threading
import time
import traceback
from collections import Counter

import cv2
import numpy as np

from oarlock.runtime import ModelError, Predictor
from oarlock.threadpool import (
    Async,
    AsyncIO,
    Overloaded,
    TaskGroup,
    ThreadPool,
    ThreadPoolExecutor,
    blocking,
    parallel_for,
    scope,
    when_all,
    when_any,
)
from soak.catalogue import Wrong, altered, require

KINDS = {}  # each function, and how often it is chosen
children = set()  # forked, and not yet waited for


class Caller(random.Random):
    """One thread's choices, and its counts."""

    def __init__(self, seed, models):
        super().__init__(seed)
        self.models, self.weights = models, [model.weight for model in models]
        self.done, self.seen = Counter(), Counter()

    def model(self):
        return self.choices(self.models, self.weights)[0]

    def case(self, model=None):
        self.seen["model calls"] += 1
        return self.choice((model or self.model()).good)

    def cases(self, most):
        return [self.case() for _ in range(self.randint(1, most))]

    def do(self, work):
        work(self)
        self.done[work.__name__] += 1


class Planned(Exception):
    """What a task raises on purpose."""


def kind(weight):
    def register(work):
        KINDS[work] = weight
        return work

    return register


@contextlib.contextmanager
def raises(error):
    try:
        yield
    except error:
        return
    raise Wrong(f"expected {error.__name__}, but nothing was raised")


def require_once_each(ran, expected):
    require(sorted(ran) == list(expected), f"tasks {sorted(ran)} ran; expected {list(expected)}")


@kind(300)
def run(caller):
    caller.case().run()


@kind(100)
def submit(caller):
    started = []
    for case in caller.cases(4):
        feeds = [altered(feed, np.copy) for feed in case.feeds]
        started.append((case, case.model.predictor.submit(feeds)))
        np.asarray(feeds[0]).fill(0)  # submit has taken a copy
    for case, future in started:
        case.check(future.result)


@kind(80)
def bad_input(caller):
    case = caller.choice(caller.model().bad)
    caller.seen["model calls"] += 1
    if caller.random() < 0.5:
        case.run()
    else:
        case.check(lambda: case.model.predictor.submit(case.feeds).result())


@kind(50)
def timeout(caller):
    """Either the right answer or a TimeoutError will do."""
    case, seconds = caller.case(), caller.choice([0, 1e-4, 1e-3, 1e-2, 1e-1])
    try:
        if caller.random() < 0.5:
            case.check(case.model.predictor.run, case.feeds, timeout=seconds)
        else:
            case.check(case.model.predictor.submit(case.feeds, timeout=seconds).result)
    except TimeoutError:
        caller.seen["runs timed out"] += 1


@kind(5)
def endless_loop(caller):
    case = caller.case(caller.models[0])
    with raises(TimeoutError):
        case.model.predictor.run([case.feeds[0], np.array([2**62])], timeout=caller.uniform(0, 0.01))


@kind(50)
def cancel(caller):
    started = [(case, case.model.predictor.submit(case.feeds)) for case in caller.cases(4)]
    started[0][1].wait(caller.choice([0, 1e-3]))
    for case, future in started:
        if future.cancel():
            caller.seen["runs cancelled"] += 1
            with raises(concurrent.futures.CancelledError):
                future.result()
        else:
            case.check(future.result)


@kind(60)
def scoped(caller):
    """Each run is right or was stopped by its scope, and each task ran once or was dropped."""
    ran, priorities = [], ["low", "normal", "high"]
    with scope(caller.choice([None, None, 1e-4, 1e-3, 1e-2, 100]), caller.choice(priorities)) as request:
        runs = [(case, case.model.predictor.submit(case.feeds)) for case in caller.cases(3)]
        futures = [Async(ran.append, number) for number in range(caller.randint(1, 20))]
    if caller.random() < 0.3:
        runs[0][1].wait(caller.choice([0, 1e-3]))
        request.cancel()
    with scope(priority=caller.choice(priorities)):
        concurrent.futures.wait([*futures, *(future for _, future in runs)])
    for case, future in runs:
        try:
            case.check(future.result)
        except (TimeoutError, concurrent.futures.CancelledError) as error:
            was_shed = request.remaining is not None and "was not started" in str(error)
            require(request.cancelled or request.expired or was_shed, "a run was stopped in a scope that goes on")
            caller.seen["runs stopped by a scope"] += 1
    kept = [number for number, future in enumerate(futures) if not (future.cancelled() or future.exception())]
    require(len(kept) == len(futures) or request.cancelled or request.expired, "a scope that goes on dropped a task")
    require_once_each(ran, kept)


@kind(40)
def burst(caller):
    """Calls of one shape, which wait under a bound and so may join, among some that are bad, late or cancelled."""
    model = caller.model()
    usual, started = caller.case(model), []
    for _ in range(caller.randint(2, 8)):
        case = caller.choice(model.bad) if caller.random() < 0.1 else usual
        caller.seen["model calls"] += 1
        seconds = caller.choice([None, None, 100, 1e-2])
        with scope(seconds, caller.choice(["low", "normal", "high"])) as request:
            try:
                if case is usual and caller.random() < 0.8:
                    future = model.bounded.submit(case.feeds)
                else:
                    future = Async(model.bounded.run, case.feeds)
                started.append((case, request, seconds, future))
            except (Overloaded, TimeoutError):
                caller.seen["runs turned away"] += 1
    for _, request, _, _ in started:
        if caller.random() < 0.1:
            request.cancel()
    for case, request, seconds, future in started:
        try:
            case.check(future.result)
        except Overloaded:
            caller.seen["runs turned away"] += 1
        except (TimeoutError, concurrent.futures.CancelledError):
            require(request.cancelled or seconds == 1e-2, "a run was stopped by another's scope")


@kind(10)
def bounded_pool(caller):
    ran, accepted, when_full = [], [], caller.choice(["block", "raise"])
    with ThreadPool(caller.randint(1, 2), max_queued=caller.randint(1, 4), when_full=when_full) as pool:
        for number in range(30):
            with contextlib.suppress(Overloaded):
                pool.submit(ran.append, number)
                accepted.append(number)
    require(when_full == "raise" or len(accepted) == 30, "a pool that should block refused a task")
    require_once_each(ran, accepted)


@kind(30)
def clone(caller):
    case = caller.case()
    case.run(case.model.predictor.clone())


@kind(2)
def load_and_drop(caller):
    """The new predictor is dropped while its run is queued, or takes the place of one that others are running."""
    case = caller.case()
    predictor = Predictor(case.model.path)
    future = predictor.submit(case.feeds)
    if caller.random() < 0.5:
        case.model.predictor = predictor
    del predictor
    case.check(future.result)


@kind(2)
def damaged_model(caller):
    whole = caller.choice([model.path for model in caller.models if model.weight > 1 and model.path.is_file()])
    data = whole.read_bytes()
    with raises(ModelError):
        Predictor(data[: caller.randrange(100, len(data) // 2)])


@kind(2)
def unpickle(caller):
    case = caller.case()
    case.run(pickle.loads(pickle.dumps(case.model.predictor)))


@kind(50)
def tasks(caller):
    """Each runs exactly once, unless it was cancelled, and calls back exactly once either way."""
    ran, called_back, count = [], [], caller.randint(1, 40)
    ended = threading.Semaphore(0)

    def task(number):
        ran.append(number)
        return -number

    futures = [Async(task, number) for number in range(count)]
    for number, future in enumerate(futures):
        future.add_done_callback(lambda _, number=number: (called_back.append(number), ended.release()))
    kept = [number for number in range(count) if not (caller.random() < 0.3 and futures[number].cancel())]
    caller.seen["tasks"] += count
    caller.seen["tasks cancelled"] += count - len(kept)
    concurrent.futures.wait(futures)
    for _ in futures:
        ended.acquire()
    require([futures[number].result() for number in kept] == [-number for number in kept], "a task's result is wrong")
    require_once_each(ran, kept)
    require_once_each(called_back, range(count))


def count_leaves(depth):
    if not depth:
        return 1
    halves = Async(count_leaves, depth - 1), Async(count_leaves, depth - 1)
    return halves[0].result() + halves[1].result()


@kind(20)
def recursion(caller):
    depth = caller.randint(1, 5)
    caller.seen["tasks"] += 2 ** (depth + 1) - 1
    require(Async(count_leaves, depth).result() == 2**depth, "a recursion lost a branch")


@kind(20)
def combine(caller):
    cases = caller.cases(3)
    futures = [case.model.predictor.submit(case.feeds) for case in cases]
    first, together = when_any(futures), when_all(futures).then(tuple)
    require(first.result().done(), "when_any gave an unfinished future")
    for case, outputs in zip(cases, together.result(), strict=True):
        case.check(list, outputs)


@kind(20)
def pool_map(caller):
    cases, ran = caller.cases(5), []

    def item(number):
        ran.append(number)
        return cases[number].model.predictor.run(cases[number].feeds)

    results = ThreadPool.GetInstance().map(item, range(len(cases)), buffersize=caller.choice([None, 2]))
    for case, outputs in zip(cases, results, strict=True):
        case.check(list, outputs)
    require_once_each(ran, range(len(cases)))


@kind(30)
def task_group(caller):
    """Half of the groups have a task that fails, which cancels those that have not started."""
    cases, ran = caller.cases(4), []
    failing = caller.randrange(2 * len(cases))

    def task(number):
        cases[number].run()
        ran.append(number)
        if number == failing:
            raise Planned

    with raises(Planned) if failing < len(cases) else contextlib.nullcontext(), TaskGroup() as group:
        futures = [group.submit(task, number) for number in range(len(cases))]
    require(all(future.done() for future in futures), "a group ended before its tasks")
    kept = [number for number, future in enumerate(futures) if failing >= len(cases) or not future.cancelled()]
    require_once_each(ran, kept)


@kind(30)
def loop(caller):
    visits, case = np.zeros(caller.randint(1, 5000), np.int8), caller.case()

    def body(start, stop):
        visits[start:stop] += 1
        if not start:
            case.run()

    parallel_for(len(visits), body, caller.choice([None, 100, 1000]))
    require((visits == 1).all(), "parallel_for missed or repeated an item")


@kind(10)
def blocked_task(caller):
    case = caller.case()

    def task(declared, seconds):
        with blocking() if declared else contextlib.nullcontext():
            time.sleep(seconds)
        case.run()

    caller.choice([Async, AsyncIO])(task, caller.random() < 0.7, caller.uniform(0, 0.03)).result()


@kind(5)
def event_loop(caller):
    case = caller.case()

    async def request():
        return await case.model.predictor.submit(case.feeds)

    case.check(lambda: asyncio.run(request()))


@kind(10)
def private_pool(caller):
    """It is shut down, or only dropped."""
    pool = caller.choice([ThreadPool, ThreadPoolExecutor])(caller.randint(1, 3))
    futures = [pool.submit(case.run) for case in caller.cases(4)]
    if caller.random() < 0.5:
        pool.shutdown()
        require(all(future.done() for future in futures), "shutdown returned before its tasks")
    del pool
    for future in futures:
        future.result()


@kind(10)
def passing_thread(caller):
    """What the thread raises goes to threading's hook, and so fails the soak."""
    thread = threading.Thread(target=caller.do, args=[caller.choice([run, submit, loop, tasks])])
    thread.start()
    thread.join()


@kind(20)
def adopted_product(caller):
    """Of small whole numbers, so that it is exact. Not LU, since OpenBLAS hangs if a fork comes during one."""
    rng = np.random.default_rng(caller.getrandbits(32))
    size = caller.randint(110, 200)
    a, b, probe = (rng.integers(-9, 10, shape) for shape in [(size, 150), (150, size), size])
    left = a.astype(caller.choice([np.float32, np.float64]))
    b, right = caller.choice([(b, b.astype(left.dtype)), (a.T, left.T)])  # a loop, or a team
    multiply = functools.partial(np.matmul, left, right)
    product = multiply() if caller.random() < 0.5 else Async(multiply).result()
    require((product.astype(np.int64) @ probe == a @ (b @ probe)).all(), "an adopted product is wrong")


@kind(20)
def adopted_resize(caller):
    image = np.random.default_rng(caller.getrandbits(32)).integers(0, 256, (caller.randint(200, 400), 300), np.uint8)
    doubled = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    require((doubled == image.repeat(2, 0).repeat(2, 1)).all(), "an adopted resize is wrong")


def fork_and_wait(seed, models):
    left_behind = AsyncIO(time.sleep, 0.001)
    if not (child := os.fork()):
        try:
            left_behind.wait()
            caller = Caller(seed, models)
            for work in [run, submit, *caller.sample([work for work in KINDS if work is not fork], 2)]:
                work(caller)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
        os._exit(0)
    children.add(child)
    with blocking():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    children.remove(child)
    left_behind.result()
    require(status == 0, f"a forked child ended with status {status}")


@kind(1)
def fork(caller):
    """From this thread or from a worker. The child runs models, and does two other kinds of work."""
    call = functools.partial(fork_and_wait, caller.random(), caller.models)
    if caller.random() < 0.5:
        call()
    else:
        Async(call).result()
