"""OpenCV's loops on our threads."""

import pytest

pytestmark = pytest.mark.timeout(120)

CHECKS = """
        import cv2, numpy as np

        def loops_in(work):
            with trace("trace.json"):
                work()
            return Path("trace.json").read_text().count("parallel_for")

        def resize(seed=0):
            image = np.random.default_rng(seed).integers(0, 256, (500, 600), np.uint8)
            doubled = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
            assert (doubled == image.repeat(2, 0).repeat(2, 1)).all()
"""


@pytest.mark.parametrize("first", ["adopt()", "import cv2; adopt()"], ids=["before", "after"])
def test_its_loops_are_ours(adopting, first):
    adopting(f"""
        environment = dict(os.environ)
        {first}
        {CHECKS}
        others = len(threads_named("")) - len(threads_named("oarlock-"))
        assert loops_in(resize) and found("OpenCV")[0].adopted
        assert len(threads_named("")) - len(threads_named("oarlock-")) == others
        assert not [name for name in os.environ if "OPENCV" in name and name not in environment]
        on_threads(4, lambda seed: [Async(resize, seed).result(), resize(seed)])
        if not (child := os.fork()):
            os._exit(0 if loops_in(resize) else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_its_thread_count_still_works_and_changes_no_result(adopting):
    adopting(f"""
        adopt()
        {CHECKS}
        image = np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8)
        turn = cv2.getRotationMatrix2D((400, 300), 7, 1)

        def results():
            blurred = cv2.GaussianBlur(cv2.warpAffine(image, turn, (800, 600)), (7, 7), 0)
            gray = cv2.cvtColor(blurred, cv2.COLOR_BGR2GRAY)
            return cv2.resize(blurred, (333, 222), interpolation=cv2.INTER_AREA), cv2.Canny(gray, 20, 60)

        assert cv2.getNumThreads() == ThreadPool.GetInstance().num_threads
        shared = results()
        cv2.setNumThreads(1)
        assert cv2.getNumThreads() == 1 and not loops_in(resize)
        assert all(np.array_equal(*pair) for pair in zip(shared, results()))
        cv2.setNumThreads(2)
        assert cv2.getNumThreads() == 2 and loops_in(resize)
    """)


def test_an_error_in_a_loops_body_reaches_the_caller(adopting):
    """Each stripe of the warp calls remap, which refuses so wide an image."""
    code = f"""
        adopt()
        {CHECKS}
        try:
            cv2.warpPerspective(np.ones((4, 40_000), np.uint8), np.eye(3), (700, 700), flags=cv2.INTER_LANCZOS4)
        except cv2.error as error:
            print(error.func, loops_in(resize) > 0)
    """
    assert adopting(code) == "remap True"


def test_its_variable_still_limits_it(adopting):
    assert adopting("adopt(); import cv2; print(cv2.getNumThreads())", OPENCV_FOR_THREADS_NUM="1") == "1"


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ("resize()", "it was used before adopt()"),
        ("cv2.__version__ = '6.0.0'", "this version is not known"),
        ("os.environ['OPENCV_PARALLEL_PRIORITY_LIST'] = 'TBB'", "OPENCV_PARALLEL_PRIORITY_LIST chooses"),
    ],
)
def test_it_is_left_alone(adopting, first, reason):
    code = f"""
        {CHECKS}
        {first}
        [library] = found("OpenCV")
        print(library.adopted, loops_in(resize), library.detail)
    """
    assert adopting(code).startswith(f"False 0 {reason}")
