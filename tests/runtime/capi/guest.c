/* The library leaves a program's process as it was, survives its forks, and lets it exit in mid-run with status 7.
 * Arguments: a model, and a case. */
#define _GNU_SOURCE
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "recorded.h"

static PD_AnalysisConfig *config;
static Case recorded;
static atomic_int runs;

static void on_signal(int number) { (void)number; }

static void describe_process(char *text)
{
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        text += sprintf(text, "%zx %d, ", (size_t)action.sa_handler, sigismember(&blocked, number));
    }
    sprintf(text, "%s %s", setlocale(LC_ALL, NULL), getenv("LC_CTYPE") ? getenv("LC_CTYPE") : "");
}

static void *run_for_ever(void *unused)
{
    for (;; runs++)
        check_run(config, &recorded);
    return unused;
}

static void run_once_more(void) { check_run(config, &recorded); }

int main(int argc, char **argv)
{
    char before[2048], after[2048];
    CHECK(argc == 3 && atexit(run_once_more) == 0);
    config = config_for(argv[1]);
    recorded = read_case(argv[2]);
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGTERM, on_signal);
    describe_process(before);
    CHECK(chdir("/") == 0);
    check_run(config, &recorded);
    describe_process(after);
    CHECK(SAME_TEXT(before, after));

    pthread_t thread;
    for (int i = 0; i < 2; i++)
        CHECK(pthread_create(&thread, NULL, run_for_ever, NULL) == 0);
    for (int i = 0, status; i < 5; i++) {
        for (int seen = runs; runs < seen + 2;)
            usleep(100);
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            check_run(config, &recorded);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    printf("not flushed");
    return 7;
}
