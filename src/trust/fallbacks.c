/*
 * fallbacks.c
 *	  Counting fallbacks by partition and reason.
 */
#include "postgres.h"

#include "tally/tally.h"
#include "trust/fallbacks.h"

/*
 * A tally's subject has the partition above these bits, and the reason in them
 */
#define REASON_BITS 32

void
gi_count_fallbacks(const GiIndex *index, const GiDistrust *distrust)
{
	for (int i = 0; i < index->table->npartitions; i++)
	{
		uint64 partition = index->table->partitions[i].relid;

		if (distrust[i] == GI_TRUSTED)
			continue;
		gi_tally_add(
			GI_TALLY_FALLBACKS,
			&(GiTally){index->oid, partition << REASON_BITS | distrust[i], 1});
		gi_count(index, GI_COUNT_FALLBACKS, 1);
	}
}

List *
gi_fallbacks(void)
{
	List *result = NIL;
	ListCell *cell;

	foreach (cell, gi_tallies(GI_TALLY_FALLBACKS))
	{
		const GiTally *tally = lfirst(cell);
		GiFallbacks *fallbacks = palloc(sizeof(GiFallbacks));

		*fallbacks =
			(GiFallbacks){tally->relid, (Oid) (tally->subject >> REASON_BITS),
						  (GiDistrust) (uint32) tally->subject, tally->count};
		result = lappend(result, fallbacks);
	}
	return result;
}
