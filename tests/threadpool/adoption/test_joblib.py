"""joblib's back end."""

import pytest

pytestmark = pytest.mark.timeout(120)


@pytest.mark.parametrize("first", ["adopt()", "import joblib; adopt()"], ids=["before", "after"])
def test_batches_run_as_tasks(adopting, first):
    adopting(f"""
        {first}
        from joblib import Parallel, delayed, parallel_config

        def name(_):
            return Path("/proc/thread-self/comm").read_text()[:9]

        assert Parallel(2, backend="oarlock")(map(delayed(name), range(9))) == ["oarlock-w"] * 9
        with parallel_config("oarlock", n_jobs=-1):
            assert Parallel()(map(delayed(abs), range(-200, 0))) == list(range(200, 0, -1))
            assert list(Parallel(return_as="generator")(map(delayed(name), range(9)))) == ["oarlock-w"] * 9
        assert type(Parallel(2)._backend).__name__ == "LokyBackend"
        assert type(Parallel(2, prefer="threads")._backend).__name__ == "ThreadingBackend"
    """)


def test_nesting_errors_and_the_number_of_jobs(sized_script):
    sized_script("""
        adopt()
        from joblib import Parallel, delayed

        def count(depth):
            return sum(Parallel(2, backend="oarlock")(map(delayed(count), [depth - 1] * 2))) if depth else 1

        assert Async(count, 3).result() == 8

        running, most, together = set(), [], threading.Barrier(3)

        def visit(number):
            running.add(number)
            together.wait(30)
            most.append(len(running))
            with blocking():
                time.sleep(0.02)
            running.remove(number)

        with Parallel(3, backend="oarlock") as parallel:
            try:
                parallel(delayed(divmod)(1, number) for number in range(-9, 99))
                sys.exit("nothing was raised")
            except ZeroDivisionError:
                parallel(map(delayed(visit), range(9)))
        assert max(most) == 3
    """)


def test_a_call_that_ends_early_drops_its_own_batches_and_no_others(adopting):
    adopting("""
        adopt()
        import warnings
        from joblib import Parallel, delayed, parallel_config

        warnings.simplefilter("ignore")
        go, ran = threading.Event(), []
        with parallel_config("oarlock", n_jobs=2):
            kept = Parallel(return_as="generator")(delayed(lambda: go.wait() and time.sleep(0.01))() for _ in range(30))
            closed = Parallel(return_as="generator", pre_dispatch="all", batch_size=1)(
                delayed(lambda: ran.append(go.wait()))() for _ in range(30)
            )
            closed.close()
            go.set()
            assert len(list(kept)) == 30 and len(ran) <= 2
    """)


def test_a_scope_that_stops_ends_the_call(sized_script):
    sized_script("""
        adopt()
        import itertools
        from joblib import Parallel, delayed

        for timeout in (0, 0.05):
            try:
                with scope(timeout):
                    Parallel(2, backend="oarlock")(map(delayed(abs), itertools.count()))
                sys.exit("nothing was raised")
            except TimeoutError:
                pass
    """)
