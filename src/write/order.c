/*
 * order.c
 *	  Which servers have to commit before which, if not all commit as one.
 *
 * A unique key that moves from one server to another must be freed first.
 * Keys are only put aside while the transaction runs, and are matched if its
 * commit turns out to need an order.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "store/store.h"
#include "write/order.h"

/*
 * The keys that were freed and taken in one index.  An entry's tag is its
 * server, its member says which of the two, and its version is the ID of the
 * subtransaction, which may yet abort.
 */
typedef struct KeyLog
{
	GiIndex *index;
	GiSpool *entries;
} KeyLog;

#define FREED (-1)
#define TAKEN 1

/* How many more rows of a server have one key than before */
typedef struct Balance
{
	Oid serverid;
	int count;
} Balance;

static KeyLog *
log_of(GiIndex *index)
{
	ResourceOwner owner = CurrentResourceOwner;
	MemoryContext caller;
	KeyLog *log;
	ListCell *cell;

	foreach (cell, gi_xact.key_logs)
		if (((KeyLog *) lfirst(cell))->index->oid == index->oid)
			return lfirst(cell);

	/* Its file has to outlive a subtransaction. */
	caller = MemoryContextSwitchTo(TopTransactionContext);
	CurrentResourceOwner = TopTransactionResourceOwner;
	log = palloc(sizeof(KeyLog));
	*log = (KeyLog){index, gi_spool_begin(index, GI_SPOOL_AS_PUT, work_mem)};
	CurrentResourceOwner = owner;
	gi_xact.key_logs = lappend(gi_xact.key_logs, log);
	MemoryContextSwitchTo(caller);
	return log;
}

static void
put_key(GiSpool *spool, const GiEntry *entry, int count, Oid serverid)
{
	GiEntry noted = *entry;

	noted.member = count < 0 ? FREED : TAKEN;
	noted.version = GetCurrentTransactionId();
	gi_spool_put(spool, &noted, (int32) serverid);
}

void
gi_order_note_key(const GiMember *member, const GiEntry *entry, int count)
{
	if (member->index->table->nforeign > 0 && !member->partition->prepared &&
		gi_entry_claims_key(member->index, entry))
		put_key(log_of(member->index)->entries, entry, count,
				member->partition->serverid);
}

static void
add_precedence(Oid earlier, Oid later)
{
	MemoryContext caller;
	GiPrecedence *precedence;
	ListCell *cell;

	foreach (cell, gi_xact.precedences)
	{
		precedence = lfirst(cell);
		if (precedence->earlier == earlier && precedence->later == later)
			return;
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	precedence = palloc(sizeof(GiPrecedence));
	*precedence = (GiPrecedence){earlier, later};
	gi_xact.precedences = lappend(gi_xact.precedences, precedence);
	MemoryContextSwitchTo(caller);
}

void
gi_order_after_coordinator(const GiPartition *partition)
{
	if (partition->is_foreign)
		add_precedence(InvalidOid, partition->serverid);
}

/*
 * TRUNCATE has freed all keys of a member that this transaction retired, and
 * DETACH or DROP has done that on the coordinator.  Its entries are still
 * there.
 */
static void
put_retired_keys(GiIndex *index, GiSpool *sorted)
{
	ListCell *cell;

	foreach (cell, gi_members_just_retired(index->oid))
	{
		const GiMemberRow *row = lfirst(cell);
		const GiPartition *partition =
			gi_partition_get(index->table, row->partition);
		GiMember member = {.index = index, .id = row->id};
		GiCursor *cursor = gi_cursor_open_member(&member, GetActiveSnapshot());
		const GiEntry *entry;

		while ((entry = gi_cursor_next(cursor)) != NULL)
			if (gi_entry_claims_key(index, entry))
				put_key(sorted, entry, FREED,
						partition != NULL ? partition->serverid : InvalidOid);
		gi_cursor_close(cursor);
	}
}

static List *
add_to_balance(List *balances, Oid serverid, int count)
{
	Balance *balance;
	ListCell *cell;

	foreach (cell, balances)
	{
		balance = lfirst(cell);
		if (balance->serverid == serverid)
		{
			/* One server may be written over several connections. */
			if (balance->count * count < 0)
				add_precedence(serverid, serverid);
			balance->count += count;
			return balances;
		}
	}
	balance = palloc(sizeof(Balance));
	*balance = (Balance){serverid, count};
	return lappend(balances, balance);
}

static void
conclude_key(List *balances)
{
	ListCell *from;
	ListCell *to;

	foreach (from, balances)
		foreach (to, balances)
			if (((Balance *) lfirst(from))->count < 0 &&
				((Balance *) lfirst(to))->count > 0)
				add_precedence(((Balance *) lfirst(from))->serverid,
							   ((Balance *) lfirst(to))->serverid);
	list_free_deep(balances);
}

static void
match_keys(GiIndex *index, GiSpool *noted)
{
	GiSpool *sorted = gi_spool_begin(index, GI_SPOOL_BY_KEY, work_mem);
	List *balances = NIL;
	GiEntry *key = NULL;
	const GiEntry *entry;
	int32 server;

	while ((entry = gi_spool_next(noted, &server)) != NULL)
		if (TransactionIdIsCurrentTransactionId(
				(TransactionId) entry->version))
			gi_spool_put(sorted, entry, server);
	put_retired_keys(index, sorted);

	while ((entry = gi_spool_next(sorted, &server)) != NULL)
	{
		if (key != NULL && gi_compare_keys(index, key, entry) != 0)
		{
			conclude_key(balances);
			balances = NIL;
			gi_entry_free(index, key);
			key = NULL;
		}
		if (key == NULL)
			key = gi_entry_copy(index, entry);
		balances = add_to_balance(balances, (Oid) server, entry->member);
		CHECK_FOR_INTERRUPTS();
	}
	conclude_key(balances);
	gi_spool_end(sorted);
}

List *
gi_order_precedences(void)
{
	ListCell *cell;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach (cell, gi_xact.key_logs)
	{
		const KeyLog *log = lfirst(cell);
		GiIndex *index = gi_index_get(log->index->oid, true);
		GiSavedRole saved;

		if (index == NULL)
			continue;
		gi_become_owner(index->table, &saved);
		match_keys(index, log->entries);
		gi_resign(&saved);
	}
	PopActiveSnapshot();
	return gi_xact.precedences;
}

void
gi_order_release(void)
{
	ListCell *cell;

	foreach (cell, gi_xact.key_logs)
		gi_spool_end(((KeyLog *) lfirst(cell))->entries);
	gi_xact.key_logs = NIL;
}
