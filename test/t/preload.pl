# A server that has not preloaded the library can be read and dumped.  It lets no
# write or command pass that an index would miss, and says why.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 0);
my $coordinator = $cluster->coordinator;

sub restart_with
{
	my ($libraries) = @_;
	$coordinator->configure("shared_preload_libraries = '$libraries'")->restart;
}

sub refused_ok
{
	my ($sql, $database) = @_;
	my (undef, undef, $error) = $coordinator->psql($database // 'postgres', $sql);
	like($error, qr/ERROR: .*\nHINT: .*shared_preload_libraries/, "refused with a hint: $sql");
}

$cluster->sql("SELECT add_shard('shard' || n) FROM generate_series(2, 3) n; CREATE DATABASE other");
$cluster->make_t('mixed');
$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept)');
$cluster->wait_ready;
my $rows = $cluster->sql('SELECT * FROM t ORDER BY id');
$cluster->sql(<<'SQL');
CREATE INDEX spread ON t USING global (n) WITH (index_partitions = 2, direct_writes = accept);
SELECT global_index.split_key('spread', '[10]', 2);
CREATE FOREIGN TABLE t4 (s int NOT NULL, id int NOT NULL, k text, n int, note text, live bool) SERVER shard2;
CREATE TABLE bare (LIKE t) PARTITION BY LIST (s);
CREATE TABLE loose (LIKE t) PARTITION BY LIST (s);
CREATE INDEX ON loose USING global (n) WITH (row_key = 'id');
SQL

# Without the lines that differ in every dump
sub dump_all
{
	my ($dump, $error) = run_command([ 'pg_dump', $coordinator->connstr('postgres') ]);
	return $error . $dump =~ s/^\\(un)?restrict .*//mgr;
}
my $dump = dump_all();
like($dump, qr/^public.t\tspread\t.*^CREATE INDEX spread /ms, 'a dump has an index and its split keys');

restart_with('');
is($cluster->sql('SELECT * FROM t ORDER BY id'), $rows, 'the table can be read');
is($cluster->sql("SELECT id FROM t WHERE k = 'bee'"), 2, 'also by key');
is(dump_all(), $dump, 'and dumped');
refused_ok('CREATE EXTENSION global_index', 'other');
refused_ok($_)
  for "LOAD 'global_index'",
  'CREATE INDEX g2 ON t USING global (n)',
  'CREATE INDEX ON bare USING global (s)',
  'ALTER TABLE loose ATTACH PARTITION t4 FOR VALUES IN (4)',
  'CREATE TABLE t5 PARTITION OF t FOR VALUES IN (5)',
  'DROP INDEX g',
  'ALTER TABLE t DETACH PARTITION t2',
  'ALTER TABLE t1 DISABLE TRIGGER ALL',
  'ALTER TABLE t RENAME id TO number',
  'DROP TABLE t1',
  "SELECT pg_get_indexdef('g'::regclass); INSERT INTO t1 VALUES (1, 4, 'bee')",
  'SELECT * FROM global_index.watermarks',
  "INSERT INTO t VALUES (1, 4, 'bee')",
  "INSERT INTO t VALUES (2, 4, 'ant')",
  "INSERT INTO t1 VALUES (1, 4, 'bee')",
  "INSERT INTO t2 VALUES (2, 4, 'ant')",
  "COPY t (s, id, k) FROM PROGRAM 'echo 2,4,ant' (FORMAT csv)",
  "COPY t2 (s, id, k) FROM PROGRAM 'echo 2,4,ant' (FORMAT csv)",
  "UPDATE t SET k = 'ant' WHERE s = 2",
  "UPDATE t1 SET k = 'bee'",
  "UPDATE t2 SET k = 'ant'",
  'DELETE FROM t1',
  'DELETE FROM t3',
  'TRUNCATE t',
  'TRUNCATE t1',
  "SET session_replication_role = replica; INSERT INTO t VALUES (3, 4, 'ant')";
is( $cluster->sql(<<'SQL'), "handler\nlist_splits\nload", 'no other function can be called');
SELECT proname FROM pg_proc
WHERE probin ~ 'global_index' AND (outcome(format('SELECT fmgr_c_validator(%s)', oid))).result <> 'error 55000'
ORDER BY 1
SQL
is($cluster->outcome('CREATE TABLE unrelated AS SELECT 1 AS n; TABLE unrelated'), '1', 'other tables work');

# The shards go on recording what is written straight to them.
$cluster->sql(q{SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 9, 'owl')$$)});

restart_with('global_index');
$cluster->wait_applied;
is($cluster->sql('SELECT * FROM t WHERE id < 9 ORDER BY id'), $rows, 'no refused write has happened');
is($cluster->outcome("INSERT INTO t VALUES (3, 4, 'owl')"), 'error 23505', 'a direct write has been applied');
is($cluster->faults, '', 'verify finds nothing');

done_testing();
