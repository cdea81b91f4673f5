// Checks each system call that the warp intercepts against its manual page. Usage: time_calls UNIT_MILLISECONDS
// A wait lasts one unit. The output is the same for any unit, on a machine that is up to LONG / 2 units late.

#define _GNU_SOURCE
#include <errno.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <time.h>
#include <unistd.h>

#define LONG 1000
#define BAD_POINTER ((void *)8)

static int64_t unit_ms;

static void report(const char *name, bool is_correct) { printf("%s: %s\n", name, is_correct ? "ok" : "wrong"); }

static int64_t timespec_to_us(struct timespec time) { return time.tv_sec * 1000000 + time.tv_nsec / 1000; }
static int64_t timeval_to_us(struct timeval time) { return time.tv_sec * 1000000 + time.tv_usec; }
static struct timespec us_to_timespec(int64_t us) { return (struct timespec){us / 1000000, us % 1000000 * 1000}; }
static int64_t units_to_us(int count) { return count * unit_ms * 1000; }
static struct timespec make_timespec(int count) { return us_to_timespec(units_to_us(count)); }
static struct timeval make_timeval(int count) {
  return (struct timeval){units_to_us(count) / 1000000, units_to_us(count) % 1000000};
}

static int64_t read_clock_us(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return timespec_to_us(time);
}

static struct timespec make_deadline(clockid_t clock) { return us_to_timespec(read_clock_us(clock) + units_to_us(1) + 1); }
static void sleep_units(int count) { nanosleep((struct timespec[]){make_timespec(count)}, NULL); }

// Whether `us` is what remains of LONG units after at least one.
static bool is_remainder(int64_t us) { return us <= units_to_us(LONG - 1) + 1000 && us > units_to_us(LONG / 2); }

static bool has_failed(long result, int expected_errno) { return result == -1 && errno == expected_errno; }

// `is_timeout` must hold, and take one unit.
#define CHECK_WAIT(name, is_timeout)                                                        \
  do {                                                                                      \
    int64_t started_at = read_clock_us(CLOCK_MONOTONIC);                                    \
    bool is_correct = (is_timeout);                                                         \
    int64_t elapsed = read_clock_us(CLOCK_MONOTONIC) - started_at;                          \
    report(name, is_correct && elapsed >= units_to_us(1) * 3 / 4 && elapsed < units_to_us(LONG / 2)); \
  } while (false)

static void ignore_signal(int signal) { (void)signal; }

static void check_sleeps(void) {
  struct timespec unit = make_timespec(1), remaining = {7, 7}, deadline;
  CHECK_WAIT("nanosleep keeps rem", syscall(SYS_nanosleep, &unit, &remaining) == 0 && remaining.tv_sec == 7);
  CHECK_WAIT("clock_nanosleep keeps rem", clock_nanosleep(CLOCK_BOOTTIME, 0, &unit, &remaining) == 0 && remaining.tv_nsec == 7);
  CHECK_WAIT("clock_nanosleep to a deadline",
             (deadline = make_deadline(CLOCK_REALTIME), clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &deadline, NULL) == 0));
  report("nanosleep of an invalid time", has_failed(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL));

  sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
  // The interval lets a later signal end the sleep, if the first one precedes it.
  setitimer(ITIMER_REAL, &(struct itimerval){make_timeval(5), make_timeval(5)}, NULL);
  bool was_interrupted = has_failed(nanosleep((struct timespec[]){make_timespec(LONG)}, &remaining), EINTR);
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  int64_t remaining_us = timespec_to_us(remaining);
  report("nanosleep sets rem at a signal", was_interrupted && (unit_ms < 1000 || is_remainder(remaining_us)) && remaining_us > units_to_us(LONG / 2));
}

static void check_descriptor_waits(void) {
  int sockets[2], epoll = epoll_create1(0);
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
  struct pollfd entry = {sockets[0], POLLIN, POLLHUP};
  struct timespec timespec = make_timespec(1);
  struct timeval timeval = make_timeval(1);
  struct epoll_event event = {.events = EPOLLIN};
  fd_set set;
  CHECK_WAIT("poll clears revents", poll(&entry, 1, unit_ms) == 0 && entry.revents == 0);
  CHECK_WAIT("ppoll clears its timeout", syscall(SYS_ppoll, &entry, 1, &timespec, NULL, 8) == 0 && timespec_to_us(timespec) == 0);
  FD_ZERO(&set);
  FD_SET(sockets[0], &set);
  CHECK_WAIT("select clears its sets and timeout", syscall(SYS_select, sockets[0] + 1, &set, NULL, NULL, &timeval) == 0 &&
                                                       !FD_ISSET(sockets[0], &set) && timeval_to_us(timeval) == 0);
  CHECK_WAIT("select takes many microseconds", syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){0, units_to_us(1)}) == 0);

  sigset_t mask;
  sigfillset(&mask);
  CHECK_WAIT("pselect", pselect(0, NULL, NULL, NULL, (struct timespec[]){make_timespec(1)}, &mask) == 0);
  epoll_ctl(epoll, EPOLL_CTL_ADD, sockets[0], &event);
  CHECK_WAIT("epoll_wait", epoll_wait(epoll, &event, 1, unit_ms) == 0);
  CHECK_WAIT("epoll_pwait", epoll_pwait(epoll, &event, 1, unit_ms, &mask) == 0);
  sigprocmask(SIG_SETMASK, NULL, &mask);
  report("the signal mask is restored", !sigismember(&mask, SIGUSR2));

  timeval = make_timeval(1);
  setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeval, sizeof timeval);
  CHECK_WAIT("a read under SO_RCVTIMEO", has_failed(read(sockets[0], &event, 1), EAGAIN));
}

static void check_other_waits(void) {
  struct timespec unit = make_timespec(1), deadline;
  int word = 0;
  CHECK_WAIT("futex", has_failed(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &unit), ETIMEDOUT));
  CHECK_WAIT("futex to a deadline", (deadline = make_deadline(CLOCK_MONOTONIC),
                                     has_failed(syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 0, &deadline, NULL, -1), ETIMEDOUT)));
  report("futex of a changed word", has_failed(syscall(SYS_futex, &word, FUTEX_WAIT, 1, &unit), EAGAIN));
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  CHECK_WAIT("sigtimedwait", has_failed(sigtimedwait(&signals, NULL, &unit), EAGAIN));
  int semaphore = semget(IPC_PRIVATE, 1, 0600);
  CHECK_WAIT("semtimedop", has_failed(semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &unit), EAGAIN));
  semctl(semaphore, 0, IPC_RMID);
  aio_context_t context = 0;
  struct io_event event;
  syscall(SYS_io_setup, 1, &context);
  CHECK_WAIT("io_getevents", syscall(SYS_io_getevents, context, 1, 1, &event, &unit) == 0);
}

static void check_interval_timer(void) {
  struct itimerval setting, long_setting = {make_timeval(3), make_timeval(LONG)};
  setitimer(ITIMER_REAL, &long_setting, NULL);
  sleep_units(1);
  getitimer(ITIMER_REAL, &setting);
  report("getitimer", is_remainder(timeval_to_us(setting.it_value)) && timeval_to_us(setting.it_interval) == units_to_us(3));
  report("getitimer to a bad address", has_failed(syscall(SYS_getitimer, ITIMER_REAL, BAD_POINTER), EFAULT));
  report("setitimer of an invalid time", has_failed(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {1, 1000000}}, NULL), EINVAL));
  syscall(SYS_setitimer, ITIMER_REAL, NULL, &setting);
  report("setitimer returns the old value", is_remainder(timeval_to_us(setting.it_value)));
  getitimer(ITIMER_REAL, &setting);
  report("setitimer of NULL disarms", timeval_to_us(setting.it_value) == 0);

  // A stall of half a second between the two calls changes the result, so one of three tries must be exact.
  bool is_rounded = false;
  for (int index = 0; index < 3; index++) is_rounded |= (alarm(100), alarm(0) == 100);
  report("alarm rounds what remains", is_rounded && alarm(0) == 0);
}

static void check_posix_timers(void) {
  timer_t timer;
  struct itimerspec setting, long_setting = {make_timespec(3), make_timespec(LONG)};
  int notifications[] = {SIGEV_NONE, SIGEV_SIGNAL};
  for (int index = 0; index < 2; index++) {
    struct sigevent event = {.sigev_notify = notifications[index], .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &long_setting, NULL);
    sleep_units(1);
    timer_gettime(timer, &setting);
    report("timer_gettime", is_remainder(timespec_to_us(setting.it_value)) && timespec_to_us(setting.it_interval) == units_to_us(3));
  }
  sigset_t signals;
  siginfo_t info;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  sigprocmask(SIG_BLOCK, &signals, NULL);
  CHECK_WAIT("a POSIX timer's signal", (timer_settime(timer, 0, &(struct itimerspec){.it_value = make_timespec(1)}, NULL),
                                        sigwaitinfo(&signals, &info) == SIGUSR1 && info.si_code == SI_TIMER && info.si_int == 42));
  timer_gettime(timer, &setting);
  report("timer_gettime after the expiry", timespec_to_us(setting.it_value) == 0);
  timer_delete(timer);
  report("timer_gettime after timer_delete", has_failed(timer_gettime(timer, &setting), EINVAL));
}

static void check_timerfds(void) {
  int timer = timerfd_create(CLOCK_MONOTONIC, 0), duplicate = dup(timer);
  struct itimerspec setting, long_setting = {make_timespec(3), make_timespec(LONG)};
  uint64_t count;
  timerfd_settime(timer, 0, &long_setting, NULL);
  sleep_units(1);
  timerfd_gettime(duplicate, &setting);
  report("timerfd_gettime", is_remainder(timespec_to_us(setting.it_value)) && timespec_to_us(setting.it_interval) == units_to_us(3));
  timerfd_settime(duplicate, 0, &(struct itimerspec){0}, &setting);
  report("timerfd_settime returns the old value", is_remainder(timespec_to_us(setting.it_value)));
  timerfd_gettime(timer, &setting);
  report("timerfd_gettime when disarmed", timespec_to_us(setting.it_value) + timespec_to_us(setting.it_interval) == 0);
  CHECK_WAIT("a timerfd with a deadline",
             (timerfd_settime(timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = make_deadline(CLOCK_MONOTONIC)}, NULL),
              read(timer, &count, 8) == 8 && count == 1));
  timerfd_settime(timer, 0, &(struct itimerspec){make_timespec(1), make_timespec(1)}, NULL);
  sleep_units(4);
  report("a timerfd counts unread expirations", read(timer, &count, 8) == 8 && count >= 3);

  close(duplicate);
  close(timer);
  timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
  sleep_units(2);
  report("a closed timerfd does not fire its successor", has_failed(read(timer, &count, 8), EAGAIN));
  report("timerfd_gettime of another file", has_failed(timerfd_gettime(STDOUT_FILENO, &setting), EINVAL));
}

static bool is_near(int64_t us, clockid_t clock) { return llabs(us - read_clock_us(clock)) < 60 * 1000000; }

static void check_clocks(int64_t started_at, clock_t start_ticks) {
  struct timespec timespec;
  struct timeval timeval;
  struct timezone zones[2] = {{9999, 9999}, {9999, 9999}};
  syscall(SYS_clock_gettime, CLOCK_BOOTTIME, &timespec);
  report("clock_gettime", is_near(timespec_to_us(timespec), CLOCK_BOOTTIME));
  report("clock_gettime to a bad address", has_failed(syscall(SYS_clock_gettime, CLOCK_REALTIME, BAD_POINTER), EFAULT));
  report("a CPU clock is not warped", read_clock_us(CLOCK_PROCESS_CPUTIME_ID) < 60 * 1000000);
  syscall(SYS_gettimeofday, &timeval, &zones[0]);
  report("gettimeofday", is_near(timeval_to_us(timeval), CLOCK_REALTIME) && zones[0].tz_minuteswest != 9999);
  gettimeofday(&timeval, &zones[1]);
  report("gettimeofday in the vDSO", is_near(timeval_to_us(timeval), CLOCK_REALTIME) && zones[1].tz_minuteswest != 9999);
  report("time", is_near(syscall(SYS_time, NULL) * 1000000, CLOCK_REALTIME) && is_near(time(NULL) * 1000000, CLOCK_REALTIME));
  report("time to a bad address", has_failed(syscall(SYS_time, BAD_POINTER), EFAULT));
  struct sysinfo system;
  sysinfo(&system);
  report("sysinfo", is_near(system.uptime * 1000000, CLOCK_BOOTTIME));
  report("times", is_near(started_at + (times(&(struct tms){0}) - start_ticks) * 10000, CLOCK_MONOTONIC));
  struct stat status;
  fstat(fileno(tmpfile()), &status);
  report("fstat", is_near(timespec_to_us(status.st_mtim), CLOCK_REALTIME));
}

int main(int argc, char **argv) {
  unit_ms = argc > 1 ? atoll(argv[1]) : 30;
  int64_t started_at = read_clock_us(CLOCK_MONOTONIC);
  clock_t start_ticks = times(&(struct tms){0});
  check_sleeps();
  check_descriptor_waits();
  check_other_waits();
  check_interval_timer();
  check_posix_timers();
  check_timerfds();
  // A file's timestamp has the resolution of a kernel tick, which must end after the last jump.
  for (int64_t until = read_clock_us(CLOCK_MONOTONIC) + 30000; read_clock_us(CLOCK_MONOTONIC) < until;) {}
  check_clocks(started_at, start_ticks);
  report("end", true);
}
