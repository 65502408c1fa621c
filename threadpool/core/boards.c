/* The process's boards, and how a helper looks through them. They come in racks, which are added on demand and never
 * freed, so a helper that polls a released board reads valid memory. Its looks are relaxed: a claim confirms them. */
#include "boards.h"

#ifndef BOARDS_IN_RACK /* the model checker needs a rack that soon fills */
#define BOARDS_IN_RACK 64
#endif

enum { BOARDS_IN_SEARCH = 4 };

typedef struct Rack {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken; /* a bit for each board; changes about once a run, so polls are cheap */
    _Atomic(struct Rack *) next;
} Rack; /* its boards follow it */

static _Atomic(Rack *) first_rack;

static size_t board_size(void) { return sizeof(Board) + permits.total * sizeof(Share); }
static size_t rack_size(void) { return sizeof(Rack) + BOARDS_IN_RACK * board_size(); }
static Board *board_at(Rack *rack, int index) { return (Board *)((char *)(rack + 1) + index * board_size()); }

static Rack *rack_at(_Atomic(Rack *) *link)
{
    return atomic_load_explicit(link, ACQUIRE); /* pairs with add_rack */
}

static void label_boards(Rack *rack)
{
    for (int index = 0; index < BOARDS_IN_RACK; index++) {
        board_at(rack, index)->rack = rack;
        board_at(rack, index)->index = index;
    }
}

/* Returns the rack at `link`, whoever put it there; NULL when out of memory. */
static Rack *add_rack(_Atomic(Rack *) *link)
{
    Rack *rack = allocate_lines(rack_size()), *rival = NULL;
    if (!rack)
        return NULL;
    label_boards(rack);
    if (atomic_compare_exchange_strong(link, &rival, rack)) /* pairs with rack_at */
        return rack;
    free(rack);
    return rival;
}

bool boards_reset(void)
{
    for (Rack *rack = rack_at(&first_rack); rack; rack = rack_at(&rack->next)) {
        POKE(&rack->taken, 0);
        memset(board_at(rack, 0), 0, BOARDS_IN_RACK * board_size());
        label_boards(rack);
    }
    return rack_at(&first_rack) || add_rack(&first_rack);
}

Board *board_take(void)
{
    const uint64_t full = ~(uint64_t)0 >> (64 - BOARDS_IN_RACK);
    Rack *rack;
    for (_Atomic(Rack *) *link = &first_rack; (rack = rack_at(link)) || (rack = add_rack(link)); link = &rack->next)
        for (uint64_t taken = PEEK(&rack->taken); taken != full;) {
            int index = __builtin_ctzll(~taken);
            /* Pairs with board_release. */
            if (atomic_compare_exchange_weak(&rack->taken, &taken, taken | (uint64_t)1 << index))
                return board_at(rack, index);
        }
    return NULL;
}

void board_release(Board *board)
{
    atomic_fetch_and(&board->rack->taken, ~((uint64_t)1 << board->index));
}

int boards_in_use(void)
{
    int boards = 0;
    for (Rack *rack = rack_at(&first_rack); rack; rack = rack_at(&rack->next))
        boards += __builtin_popcountll(PEEK(&rack->taken));
    return boards;
}

/* Moves to `victims` the lanes of `from` that are 1, 2, 4... behind `lane`, or are the next after those. */
static int pick_at_doubling_steps(Lanes *from, int lane, int *victims)
{
    int count = 0;
    for (int step = 1; step < permits.total; step *= 2) {
        int victim = lanes_take_next(from, lane >= step ? lane - step : lane - step + permits.total);
        if (victim < 0)
            break;
        victims[count++] = victim;
    }
    return count;
}

int board_list_victims(Board *board, const Lookout *lookout, int *victims)
{
    int lane = lookout->lane, count = 0;
    Lanes left = {0};
    for (int word = 0; word < lane_words_in_use(); word++)
        left.words[word] = PEEK(&board->dealt[word]);
    left.words[lane / 64] &= ~lane_bit(lane);
    for (int distance = 0; distance < DISTANCES; distance++) {
        if (!topology.divides[distance])
            continue;
        Lanes near = lanes_near(lane, distance, &left);
        for (int picked = pick_at_doubling_steps(&near, lane, victims + count); picked--; count++)
            left.words[victims[count] / 64] &= ~lane_bit(victims[count]);
    }
    count += pick_at_doubling_steps(&left, lane, victims + count);
    victims[count] = lanes_take_next(&left, (lane + lookout->searches) % permits.total);
    return count + (victims[count] >= 0);
}

/* The next board in use after `board`, going round; NULL if there is none. */
static Board *board_after(Board *board)
{
    Rack *rack = board ? board->rack : NULL;
    uint64_t later = board ? ~(uint64_t)1 << board->index : 0;
    for (int round = 0; round < 2; round++, rack = rack_at(&first_rack))
        for (; rack; rack = rack_at(&rack->next), later = ~(uint64_t)0) {
            uint64_t taken = PEEK(&rack->taken) & (round ? ~(uint64_t)0 : later);
            if (taken)
                return board_at(rack, __builtin_ctzll(taken));
        }
    return NULL;
}

static bool has_work(Board *board, int lane)
{
    return units_in(PEEK(&share_of(board, lane)->unclaimed));
}

static bool has_work_for(Board *board, int lane, int least_priority)
{
    return board && has_work(board, lane) && board_priority(board) >= least_priority;
}

Board *boards_poll(Lookout *lookout, int least_priority)
{
    if (has_work_for(lookout->helped, lookout->lane, least_priority))
        return lookout->helped;
    Board *board = lookout->polled = board_after(lookout->polled);
    return board != lookout->helped && has_work_for(board, lookout->lane, least_priority) ? lookout->helped = board : NULL;
}

static bool has_work_in_reach(Board *board, const Lookout *lookout)
{
    if (has_work(board, lookout->lane))
        return true;
    int victims[MAX_VICTIMS];
    for (int i = 0, count = board_list_victims(board, lookout, victims); i < count; i++)
        if (has_work(board, victims[i]))
            return true;
    return false;
}

Board *boards_search(Lookout *lookout, int least_priority)
{
    Board *found = NULL;
    lookout->searches++;
    for (int left = boards_in_use(), looks = 0; left > 0 && looks < BOARDS_IN_SEARCH; left--) {
        Board *board = lookout->searched = board_after(lookout->searched);
        if (!board || board_priority(board) < least_priority)
            continue;
        looks++;
        if (!has_work_in_reach(board, lookout))
            continue;
        found = lookout->helped = board;
        if (!permits_are_prioritised())
            break;
        least_priority = board_priority(board) + 1;
    }
    return found;
}
