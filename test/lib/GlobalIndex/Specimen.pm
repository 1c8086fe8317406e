# A database with a global index of each kind, for the tests that carry one
# over into another server.
#
#   t  is local and foreign     g (unique), "Odd; g" (async, with every clause)
#   r  is foreign               r_issuer (on index servers, with a split key)
#   l  is local, on two levels  l_mood (unique, hashed, on the user's own type)
package GlobalIndex::Specimen;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use GlobalIndex::Cluster;
use Test::More;

our @EXPORT_OK = qw(specimen definitions states answers_ok);

# Returns a new GlobalIndex::Cluster, made with these parameters.
sub specimen
{
	my (%params) = @_;
	my $cluster = GlobalIndex::Cluster->new(%params, shards => 0, shard_conf => 'autovacuum = off');

	$cluster->add_server("shard$_")
	  ->sql('CREATE TABLE r (s int, id int PRIMARY KEY, issuer text)') for 2, 3;
	$cluster->make_t('mixed');
	$cluster->sql(<<'SQL');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE INDEX "Odd; g" ON t USING global (n DESC NULLS LAST, lower(k) COLLATE "C")
	INCLUDE (note)
	WITH (mode = async, max_staleness = '1 min', reconcile_every = '1d', row_key = 'id, s')
	WHERE live;
ALTER INDEX "Odd; g" SET (on_stale = wait, max_backlog = 5000);
COMMENT ON INDEX g IS 'one row for each key';

CREATE TABLE r (s int, id int, issuer text) PARTITION BY LIST (s);
CREATE FOREIGN TABLE r2 PARTITION OF r FOR VALUES IN (2) SERVER shard2 OPTIONS (table_name 'r');
CREATE FOREIGN TABLE r3 PARTITION OF r FOR VALUES IN (3) SERVER shard3 OPTIONS (table_name 'r');
CREATE TABLE twin.r AS
	SELECT 2 + i % 2 AS s, i AS id, CASE WHEN i > 20 THEN 'O''Hot, "Ltd"' ELSE 'i' || i END AS issuer
	FROM generate_series(1, 100) i;
INSERT INTO r TABLE twin.r;
CREATE INDEX r_issuer ON r USING global (issuer)
	WITH (servers = 'shard2, shard3', index_partitions = 4, direct_writes = accept);

CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE TABLE l (id int PRIMARY KEY, m mood, n int) PARTITION BY RANGE (id);
CREATE TABLE l1 PARTITION OF l FOR VALUES FROM (0) TO (1000);
CREATE TABLE l2 PARTITION OF l DEFAULT PARTITION BY HASH (id);
CREATE TABLE l20 PARTITION OF l2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE l21 PARTITION OF l2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE twin.l AS
	SELECT i AS id, (enum_range(NULL::mood))[1 + i % 3] AS m, nullif(i, 3) AS n
	FROM generate_series(1, 3000) i;
INSERT INTO l TABLE twin.l;
CREATE UNIQUE INDEX l_mood ON l USING global (m, n) NULLS NOT DISTINCT
	WITH (index_partitions = 3, hash_columns = 'm');
SQL
	$cluster->wait_ready;
	$cluster->sql(q{SELECT global_index.split_key('r_issuer', '["O''Hot, \"Ltd\""]', 3)});
	$cluster->sql(q{SELECT global_index.split_key('l_mood', '["glad"]', 2)});
	$cluster->wait_applied;
	return $cluster;
}

# All that PostgreSQL's own catalogs say about the global indexes.
sub definitions
{
	my ($node) = @_;

	return $node->sql(<<'SQL');
SELECT pg_get_indexdef(c.oid), indisvalid, indisprimary, obj_description(c.oid),
	   ARRAY(SELECT pg_describe_object(refclassid, refobjid, refobjsubid) || ' ' || deptype::text
			 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid ORDER BY 1)
FROM pg_class c JOIN pg_am a ON a.oid = relam JOIN pg_index ON indexrelid = c.oid
WHERE amname = 'global' ORDER BY relname;
SELECT tgrelid::regclass::text, tgfoid::regproc::text, tgtype, tgenabled
FROM pg_trigger ORDER BY 1, 2, 3;
SQL
}

# The partitions of an index and their states, as in "t1 ready, t2 passive".
sub states
{
	my ($node, $index) = @_;

	return $node->sql(<<"SQL");
SELECT string_agg(partition_name || ' ' || state, ', ' ORDER BY partition_name)
FROM global_index.watermarks WHERE index_name = '$index'
SQL
}

# Tests that a query along each index finds rows, and the same as on the twin.
sub answers_ok
{
	my ($node, $name) = @_;
	my @answers = split /\n/, $node->sql(<<'SQL');
SELECT same(q) FROM unnest(ARRAY[
	$$SELECT id FROM t WHERE k IN ('ant', 'bee', 'cat')$$,
	$$SELECT note FROM t WHERE n >= 20 AND live ORDER BY n DESC NULLS LAST$$,
	$$SELECT id FROM r WHERE issuer = 'i7'$$,
	$$SELECT count(*), sum(id) FROM r WHERE issuer = 'O''Hot, "Ltd"'$$,
	$$SELECT id FROM l WHERE m = 'glad' AND n = 2000$$,
	$$SELECT id FROM l WHERE m = 'sad' AND n IS NULL$$]) q
SQL

	return is(join("\n", grep { !/^\(/ } @answers), '', $name);
}

1;
