# What a future carries if it is in a scope, waits under a bound, or has been lent a priority. Part of _pool.pyx.

cdef struct Tally:  # of one pool's tasks of one priority, for stats(). Each field changes through add_shared
    int64_t queued  # only of the timed tasks; the pool's backlog counts them all
    int64_t timed, cancelled, expired, stopped, refused
    Nanos waiting, running


@cython.final
cdef class _Ticket:
    """Its future's critical section guards it."""

    cdef scope owner  # until the future ends
    cdef int priority  # the scope's
    cdef int lent  # the highest that a waiter has lent it
    cdef _Bound bound  # where it takes up room, until it starts or ends
    cdef Nanos queued_at  # while a task of a scope is in a pool's queue, or else zero
    cdef bint is_stopped  # its scope has stopped, with the future unfinished

    def __cinit__(self):
        self.priority, self.lent = PRIORITY_NORMAL, PRIORITY_LOW


cdef inline _Ticket ticket_of(_Future future):
    """Under the future's critical section."""
    return None if future.watchers is None else future.watchers.ticket


cdef _Ticket ticket_for(_Future future):
    cdef _Watchers watchers = future.watched()
    with cython.critical_section(future):
        if watchers.ticket is None:
            ticket = _Ticket()
            if watchers.ticket is None:  # allocating can collect garbage, and so switch threads
                watchers.ticket = ticket
        return watchers.ticket


cdef scope scope_of(_Future future):
    with cython.critical_section(future):
        ticket = ticket_of(future)
        return None if ticket is None else ticket.owner


cdef bint was_stopped(_Future future) noexcept:
    with cython.critical_section(future):
        ticket = ticket_of(future)
        return ticket is not None and ticket.is_stopped


cdef inline int queue_priority(_Ticket ticket) noexcept:
    return PRIORITY_NORMAL if ticket is None else max(ticket.priority, ticket.lent)


cdef inline bint start_task(_Future future) except -1:
    """As _Future.start, but drops a task whose scope has stopped: the timer, or cancel(), may not have reached it."""
    return (future.watchers is None or not drop_if_stopped(future)) and future.start()


cdef bint drop_if_stopped(_Future future) except -1:
    cdef scope owner = scope_of(future)
    if owner is None or scope_stop(&owner.terms) == SCOPE_GOES_ON:
        return False
    owner.drop(future)
    return True


cdef int give_up_room(_Future future, _Ticket ticket) except -1:
    cdef _Bound bound
    with cython.critical_section(future):
        bound, ticket.bound = ticket.bound, None
    return 0 if bound is None else bound.leave()


cdef int discharge(_Future future) except -1:
    """For a future that has ended, or that no queue would take."""
    cdef _Ticket ticket
    cdef scope owner
    with cython.critical_section(future):
        if (ticket := ticket_of(future)) is None:
            return 0
        owner, ticket.owner = ticket.owner, None
    if owner is not None:
        owner.dismiss(future)
    return give_up_room(future, ticket)


cdef int run_with_ticket(_Future future) except -1:
    """Makes a started task's call at its priority, and settles it."""
    cdef Worker* worker = this_thread.worker
    cdef int outer_lent = PRIORITY_LOW if worker == NULL else worker_lent_priority(worker), lent
    cdef Tally* tally = NULL
    cdef Nanos queued_at, start = 0, traced = trace_begin()
    cdef scope owner
    cdef _Ticket ticket
    cdef _Pool pool
    with cython.critical_section(future):
        ticket, pool = future.watchers.ticket, future.pool
        owner, lent, queued_at, ticket.queued_at = ticket.owner, ticket.lent, ticket.queued_at, 0
    give_up_room(future, ticket)
    if queued_at and pool is not None:
        tally, start = pool.tally(ticket.priority), clock_now()
        add_shared(&tally.queued, -1)
        add_shared(&tally.timed, 1)
        add_shared(&tally.waiting, start - queued_at)
    cdef bint borrows = worker != NULL and lent > outer_lent
    if borrows:
        worker_lend_priority(worker, lent)
    cdef int outer = thread_swap_priority(ticket.priority)
    outcome = future.call()
    if borrows:  # or else a task that ran this one in place would keep the loan
        worker_restore_lent_priority(worker, outer_lent)
    thread_swap_priority(outer)
    cdef bint stopped = owner is not None and owner.has_caused(outcome)
    if tally != NULL:
        add_shared(&tally.running, clock_now() - start)
        add_shared(&tally.stopped, stopped)
    if traced and owner is not None:
        label = owner.label()
        trace_end(traced, TRACE_SCOPE, label)
    if stopped:
        ticket.is_stopped = True
        (<_Failure>outcome).read()
    if stopped and scope_stop(&owner.terms) == SCOPE_CANCELLED:
        future.settle(INTERRUPTED, None)
    else:
        future.settle(FINISHED, outcome)
    return future.release()
