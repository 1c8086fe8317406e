--
-- Options that are written untidily, or wrongly.
--
CALL make_t('local');
ALTER TABLE t ADD "Odd, Name" int NOT NULL DEFAULT 0, ADD day date, ADD ratio float8;

-- Tries an index, and returns "ok" or the error
CREATE FUNCTION try(options text, key text DEFAULT 'k') RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	detail text;
BEGIN
	EXECUTE format('CREATE INDEX g ON t USING global (%s) WITH (%s)', key, options);
	DROP INDEX g;
	RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
	RETURN SQLSTATE || ' ' || coalesce(nullif(detail, ''), SQLERRM);
END $$;
\pset format unaligned
\pset fieldsep ' => '
\pset tuples_only

-- Times
SELECT value, try(format('max_staleness = %L', value))
FROM unnest(ARRAY['500ms', ' 5 S ', '1.5 seconds', '1min', '00:00:05', '1d', '0', '0s',
				  '5', '5.5', '', 'soon', '-1s', '10us', '25d', 'infinity', 'off']) value;
SELECT value, try(format('reconcile_every = %L', value))
FROM unnest(ARRAY['OFF', '1 week', '1 month', '1000 years', 'on']) value;

-- Lists of names
SELECT value, try(format('row_key = %L', value))
FROM unnest(ARRAY['S,ID', ' s , "id" ', 'id, "Odd, Name"',
				  '', 'id,', 'id s', '"id', 'id, ID', '"ID"', 'ctid']) value;

-- Numbers and words
SELECT options, try(options)
FROM unnest(ARRAY['index_partitions = 0', 'index_partitions = 1025', 'max_backlog = 0',
				  'on_stale = WAIT', 'on_stale = never', 'direct_writes',
				  'mode = sync, mode = async', 'toast.mode = sync']) options;

-- Split keys, as a dump writes them
SELECT value, try(format('index_partitions = 4, splits = %L', value), 'n')
FROM unnest(ARRAY['{{2,10},{4,NULL}}', '{}', '{2,10}', '{{2,10,20}}', '{{0,10}}',
				  '{{17,10}}', '{{NULL,10}}', '{{2,ten}}']) value;

-- Their text does not depend on the session's settings
SET datestyle = 'SQL, DMY';
SET extra_float_digits = -3;
INSERT INTO t (s, id, day, ratio)
SELECT 1, i, '02/01/2024', 0.1::float8 + 0.2 FROM generate_series(10, 99) i;
CREATE INDEX g ON t USING global (day, ratio)
	WITH (index_partitions = 4, hash_columns = 'day, ratio');
SELECT global_index.split_key('g', '["2024-01-02", 0.30000000000000004]', 4);
SELECT keys FROM global_index.list_splits();
\connect
SET datestyle = 'SQL, MDY';
SELECT count(*), count(DISTINCT index_partition)
FROM global_index.locate('g', '2024-01-02', '0.30000000000000004');
SELECT faults();
