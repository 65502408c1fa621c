/* The process's fixed set of boards. They are never freed, so a helper that polls a released one reads valid memory. */
#include "boards.h"

#include "permits.h"

enum { BOARDS = 64 }; /* with none left, a loop runs on its owner alone */

static Share *shares;
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken; /* a bit for each board; changes about once a run, so polls are cheap */
} boards;

static Board *board_at(int index) { return (Board *)&shares[index * permits.total]; }

bool boards_reset(void)
{
    size_t size = BOARDS * permits.total * sizeof *shares;
    POKE(&boards.taken, 0);
    shares = shares ? memset(shares, 0, size) : allocate_lines(size);
    return shares;
}

Board *board_take(void)
{
    for (uint64_t taken = PEEK(&boards.taken); ~taken;) {
        int index = __builtin_ctzll(~taken);
        /* Pairs with board_release. */
        if (atomic_compare_exchange_weak(&boards.taken, &taken, taken | (uint64_t)1 << index))
            return board_at(index);
    }
    return NULL;
}

void board_release(Board *board)
{
    atomic_fetch_and(&boards.taken, ~((uint64_t)1 << (share_of(board, 0) - shares) / permits.total));
}

Board *board_with_work(int lane, bool search)
{
    /* Relaxed: only a hint, which the claim confirms. */
    for (uint64_t taken = PEEK(&boards.taken); taken; taken &= taken - 1) {
        Board *board = board_at(__builtin_ctzll(taken));
        for (int other = search ? 0 : lane, end = search ? permits.total : lane + 1; other < end; other++)
            if (units_in(PEEK(&share_of(board, other)->unclaimed)))
                return board;
    }
    return NULL;
}

int boards_in_use(void)
{
    return __builtin_popcountll(PEEK(&boards.taken));
}
