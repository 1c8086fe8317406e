# A server that has not preloaded the library says so, and lets no write pass
# that an index would miss.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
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

restart_with('');
refused_ok('CREATE EXTENSION global_index', 'other');
refused_ok($_)
  for "LOAD 'global_index'",
  'CREATE INDEX g2 ON t USING global (n)',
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
is($cluster->outcome('CREATE TABLE unrelated AS SELECT 1 AS n; TABLE unrelated'), '1', 'other tables work');

# The shards go on recording what is written straight to them.
$cluster->sql(q{SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 9, 'owl')$$)});

restart_with('global_index');
$cluster->wait_applied;
is($cluster->sql('SELECT * FROM t WHERE id < 9 ORDER BY id'), $rows, 'no refused write has happened');
is($cluster->outcome("INSERT INTO t VALUES (3, 4, 'owl')"), 'error 23505', 'a direct write has been applied');
is($cluster->faults, '', 'verify finds nothing');

done_testing();
