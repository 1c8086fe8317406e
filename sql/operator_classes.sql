-- Keys that are ordered by a B-tree operator class other than the default

-- Integers by their magnitude, downwards: neither the order nor the equality of the type
SELECT $sql$
CREATE SCHEMA ops;
CREATE FUNCTION ops.cmp(int, int) RETURNS int IMMUTABLE STRICT RETURN btint4cmp(abs($2), abs($1));
$sql$ || string_agg(format($sql$
CREATE FUNCTION ops.f%s(int, int) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql
    AS 'BEGIN RETURN ops.cmp($1, $2) %s 0; END';
CREATE OPERATOR ops.|%2$s| (FUNCTION = ops.f%1$s, LEFTARG = int, RIGHTARG = int, RESTRICT = eqsel);
$sql$, n, op), '') || $sql$
CREATE OPERATOR CLASS ops.magnitude FOR TYPE int USING btree AS
    OPERATOR 1 ops.|<|, OPERATOR 2 ops.|<=|, OPERATOR 3 ops.|=|, OPERATOR 4 ops.|>=|, OPERATOR 5 ops.|>|,
    FUNCTION 1 ops.cmp(int, int)
$sql$ AS class
FROM unnest('{<, <=, =, >=, >}'::text[]) WITH ORDINALITY o(op, n) \gset
:class;
SELECT on_shard('shard1', :'class');

CREATE PROCEDURE try(options text) LANGUAGE plpgsql AS $$
DECLARE
    statement text;
BEGIN
    SET LOCAL client_min_messages = warning;
    PERFORM same($q$INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, -100 - i FROM generate_series(10, 99) i$q$);
    PERFORM same('CREATE INDEX g ON t USING global (k text_pattern_ops DESC)' || options),
            same('CREATE UNIQUE INDEX h ON t USING global (n ops.magnitude)' || options);
    COMMIT;
    CALL wait_ready();
    FOREACH statement IN ARRAY ARRAY[
        $q$SELECT id FROM t WHERE k LIKE 'b%'$q$,
        $q$SELECT id FROM t WHERE k ~>=~ 'k97'$q$,
        $q$SELECT id FROM t WHERE k > 'k' ORDER BY k USING ~<~ LIMIT 2$q$,
        'SELECT id FROM t WHERE n OPERATOR(ops.|=|) 111',
        'SELECT id FROM t WHERE n OPERATOR(ops.|<|) 197',
        'SELECT id FROM t WHERE n::bigint > 10',
        'SELECT id FROM t ORDER BY n USING OPERATOR(ops.|<|) LIMIT 2',
        'INSERT INTO t VALUES (1, 100, NULL, 111)',
        'UPDATE t SET n = -n']
    LOOP
        RAISE NOTICE '%: %', statement, same(statement);
        COMMIT;
    END LOOP;
END $$;

CALL make_t('foreign');
CALL try($$ WITH (servers = 'shard1')$$);
SELECT faults();

CALL make_t('mixed');
CALL try('');
SELECT contacted($$SELECT * FROM t WHERE k LIKE 'b%'$$);
SELECT faults();

-- Also in the transaction that makes the index
BEGIN;
CREATE INDEX fresh ON t USING global (note text_pattern_ops) WITH (direct_writes = accept);
CREATE TABLE copy (LIKE t INCLUDING INDEXES);
ALTER TABLE t ALTER note TYPE text COLLATE "POSIX";
SELECT pg_get_indexdef('fresh'::regclass), pg_get_indexdef('copy_note_idx'::regclass);
ROLLBACK;

-- The class stays through new partitions, copies and changes of type
CREATE TABLE t4 PARTITION OF t FOR VALUES IN (4);
CREATE TABLE copy (LIKE t INCLUDING INDEXES);
ALTER TABLE t ALTER k TYPE text COLLATE "POSIX";
SELECT indexdef FROM pg_indexes WHERE tablename IN ('t', 'copy') AND schemaname = 'public' ORDER BY 1;
INSERT INTO t VALUES (4, 100, NULL, 111);

\set VERBOSITY terse
ALTER TABLE t ALTER n TYPE bigint;
CREATE INDEX ON t USING global (n text_pattern_ops);
CREATE INDEX ON t USING global (n nothing);
CREATE INDEX ON t USING global (n ops.magnitude) WITH (index_partitions = 2);
ALTER TABLE t ADD UNIQUE USING INDEX h;
SET client_min_messages = warning;
DROP OPERATOR CLASS ops.magnitude USING btree CASCADE;
SELECT index_name FROM global_index.indexes;
