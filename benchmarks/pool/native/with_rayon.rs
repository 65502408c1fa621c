//! The workloads on Rayon.
use rayon::prelude::*;

fn fib(n: i64) -> i64 {
    if n < 2 {
        return n;
    }
    let (left, right) = rayon::join(|| fib(n - 1), || fib(n - 2));
    left + right
}

#[no_mangle]
pub extern "C" fn run_fib(n: i64) -> i64 {
    fib(n)
}

#[no_mangle]
pub extern "C" fn run_loop(n: usize, item: extern "C" fn()) {
    (0..n).into_par_iter().for_each(|_| item());
}

/// Calls `function` on one of Rayon's own threads, where a loop's caller takes part in it.
#[no_mangle]
pub extern "C" fn run_inside(function: extern "C" fn(usize), argument: usize) {
    rayon::scope(|_| function(argument));
}
