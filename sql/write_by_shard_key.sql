--
-- A prepared UPDATE or DELETE by shard key keeps a plan for each partition
--
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();

-- The planner calls this once for each plan that it makes
CREATE SEQUENCE plans;
CREATE FUNCTION planned() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	RETURN nextval('plans') > 0;
END $$;

CREATE FUNCTION add_to(shard int, amount int, times int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	before bigint := nextval('plans');
BEGIN
	FOR i IN 1..times LOOP
		UPDATE t SET n = n + amount WHERE s = shard AND id = shard AND planned();
	END LOOP;
	RETURN nextval('plans') - before - 1;
END $$;

SELECT add_to(s, 1, 10) > 0 AS planned FROM generate_series(1, 3) s;
SELECT add_to(s, s, 10) AS plans FROM generate_series(1, 3) s;
SELECT contacted('SELECT add_to(2, 0, 1)');

-- No partition has these
SELECT add_to(4, 1, 1) > 0 AS planned, add_to(NULL, 1, 1) > 0 AS planned;
SELECT s, n FROM t ORDER BY s;

-- The plans follow the table
ALTER TABLE t DETACH PARTITION t2;
SELECT add_to(2, 100, 3) > 0 AS planned;
ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2);
SELECT add_to(2, 1, 3) > 0 AS planned;
SELECT n FROM t WHERE k = 'bee';

-- Several partitions, a value that is shipped only as a constant, and a move
SET plan_cache_mode = force_generic_plan;
PREPARE several(int) AS UPDATE t SET note = 'many' WHERE s >= $1;
PREPARE folded(int, text) AS UPDATE t SET k = upper($2) WHERE s = $1 RETURNING k;
PREPARE move(int, int) AS UPDATE t SET s = $2 WHERE s = $1 RETURNING s, id;
PREPARE remove(int, int) AS DELETE FROM t WHERE s = $1 AND id = $2 RETURNING k;
EXECUTE several(3);
EXECUTE several(2);
EXECUTE folded(1, 'asp');
EXECUTE folded(1, 'auk');
EXPLAIN (COSTS OFF) EXECUTE folded(1, 'ape');
EXECUTE move(3, 3);
EXECUTE move(3, 1);
EXECUTE remove(1, 2);
EXECUTE remove(2, 2);
RESET plan_cache_mode;
SELECT s, id, k, note FROM t ORDER BY id;
SELECT faults();

DROP FUNCTION add_to, planned;
DROP SEQUENCE plans;
