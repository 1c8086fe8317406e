-- Outer joins that postgres_fdw sends to a shard
SET client_min_messages = warning;
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET enable_nestloop = off;

-- The tables of views, like partitions, follow the join in the range table
CREATE VIEW v AS TABLE t2;
SELECT a.id, b.k FROM v a LEFT JOIN v b USING (id);

SET enable_partitionwise_join = on;
SELECT a.id, b.k FROM t a LEFT JOIN t b USING (s, id) ORDER BY 1;
SELECT a.id, b.k FROM t a LEFT JOIN t b USING (s, id) WHERE s < 3 ORDER BY 1;
