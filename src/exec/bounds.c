/*
 * bounds.c
 *	  Bounds for conditions whose value is not itself a key.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

#include "exec/ranges.h"

/* Round down and up.  Returns the sign of a value beyond int64, and else 0. */
static int
round_numeric(Datum value, int64 *down, int64 *up)
{
	Datum max = NumericGetDatum(int64_to_numeric(PG_INT64_MAX));
	Datum min = NumericGetDatum(int64_to_numeric(PG_INT64_MIN));

	if (DatumGetBool(DirectFunctionCall2(numeric_gt, value, max)))
		return 1;
	if (DatumGetBool(DirectFunctionCall2(numeric_lt, value, min)))
		return -1;
	*down = DatumGetInt64(DirectFunctionCall1(
		numeric_int8, DirectFunctionCall1(numeric_floor, value)));
	*up = DatumGetInt64(DirectFunctionCall1(
		numeric_int8, DirectFunctionCall1(numeric_ceil, value)));
	return 0;
}

static int
round_float(float8 value, int64 *down, int64 *up)
{
	if (isnan(value) || !FLOAT8_FITS_IN_INT64(value))
		return value < 0 ? -1 : 1;
	*down = (int64) floor(value);
	*up = (int64) ceil(value);
	return 0;
}

/*
 * Restate the comparison of an integer with a numeric or a float8 as one with
 * an int8.  Returns false if no integer satisfies it.
 */
bool
gi_integer_bound(Oid type, Datum value, StrategyNumber *strategy, int64 *bound)
{
	int64 down = 0;
	int64 up = 0;
	int beyond = type == NUMERICOID ?
					 round_numeric(value, &down, &up) :
					 round_float(DatumGetFloat8(value), &down, &up);

	if (beyond != 0)
	{
		bool holds = beyond > 0 ? *strategy < BTEqualStrategyNumber :
								  *strategy > BTEqualStrategyNumber;

		*strategy = BTLessEqualStrategyNumber;
		*bound = PG_INT64_MAX;
		return holds;
	}

	*bound = (*strategy == BTLessStrategyNumber ||
			  *strategy == BTGreaterEqualStrategyNumber) ?
				 up :
				 down;
	return *strategy != BTEqualStrategyNumber || down == up;
}

/*
 * What every string starts with that starts with this value, or is LIKE it.
 * Comparisons of padded strings ignore trailing spaces.
 */
char *
gi_text_prefix(Datum value, bool is_pattern, bool is_padded)
{
	char *prefix = TextDatumGetCString(value);
	char *end = prefix;

	/* In a server encoding, no byte of a longer character looks like ASCII */
	for (const char *c = prefix; *c != '\0'; c++)
	{
		if (is_pattern &&
			(*c == '%' || *c == '_' || (*c == '\\' && *++c == '\0')))
			break;
		*end++ = *c;
	}
	while (is_padded && end > prefix && end[-1] == ' ')
		end--;
	*end = '\0';
	return prefix;
}

/*
 * A string that sorts bytewise after all those with this prefix, or NULL.  It
 * is valid in the encoding, and does not end in a space.
 */
char *
gi_text_successor(const char *prefix)
{
	mbcharacter_incrementer increment =
		pg_database_encoding_character_incrementer();
	char *result = pstrdup(prefix);
	int length = (int) strlen(result);

	while (length > 0)
	{
		int start = pg_mbcliplen(result, length, length - 1);
		char *last = result + start;

		while (increment((unsigned char *) last, length - start))
		{
			if (*last != ' ' && pg_verifymbstr(last, length - start, true))
				return result;
		}
		length = start;
		result[length] = '\0';
	}
	return NULL;
}
