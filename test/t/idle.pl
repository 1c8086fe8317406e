# Idle partitions of one server are watched together, and nothing is missed.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 1);
my $here = GlobalIndex::Session->new($cluster->coordinator);
my $shard = GlobalIndex::Session->new($cluster->shard(1));
my $COLUMNS = 'p int NOT NULL, id int NOT NULL, k text';

$shard->sql(<<~"SQL");
	CREATE SCHEMA "Far away";
	SET search_path = "Far away";
	CREATE TABLE "t 6" ($COLUMNS, PRIMARY KEY (p, id)) PARTITION BY RANGE (id);
	CREATE TABLE leaf PARTITION OF "t 6" DEFAULT
	SQL
$shard->sql(qq{CREATE TABLE "t $_" ($COLUMNS, PRIMARY KEY (p, id))}) for 1 .. 5;
$shard->sql(<<~'SQL');
	CREATE ROLE readers;
	CREATE ROLE reader LOGIN IN ROLE readers;
	GRANT USAGE ON SCHEMA "Far away" TO readers;
	GRANT SELECT ON ALL TABLES IN SCHEMA "Far away" TO readers
	SQL
$here->sql("CREATE TABLE t ($COLUMNS) PARTITION BY LIST (p)");
$here->sql(<<~"SQL") for 1 .. 6;
	CREATE FOREIGN TABLE t$_ PARTITION OF t FOR VALUES IN ($_)
		SERVER shard1 OPTIONS (schema_name 'Far away', table_name 't $_');
	INSERT INTO t VALUES ($_, $_, 'k$_')
	SQL
$here->sql(<<~'SQL');
	CREATE ROLE reader;
	CREATE USER MAPPING FOR reader SERVER shard1 OPTIONS (user 'reader', password_required 'false');
	GRANT SELECT ON t TO reader;
	CREATE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)
	SQL

# Returns once the worker has seen to all that has happened so far.
sub ask_worker
{
	return $here->ask_until(q{SELECT global_index.wait_for('by_k', global_index.token())}, 't');
}

# Waits until three passes in a row have needed no poll, which the shard's log tells.
sub all_rest
{
	my $log = $cluster->shard(1)->logfile;

	for (1 .. 50)
	{
		my $offset = -s $log;

		ask_worker() for 1 .. 3;
		return 1 if slurp_file($log, $offset) !~ /FROM global_index_shard_\w+\.poll\(/;
	}
	return 0;
}

sub column_of
{
	my ($number, $column) = @_;
	return "(SELECT $column FROM global_index.watermarks WHERE partition_name = 't$number')";
}

sub entries
{
	my ($key) = @_;
	return $here->sql("SELECT count(*) FROM global_index.locate('by_k', '$key')");
}

$shard->sql(q{ALTER SYSTEM SET log_statement = 'all'; SELECT pg_reload_conf()});
ok(all_rest(), 'watermarks move on without polls');

subtest 'leases are renewed' => sub {
	my $leases = $shard->sql(<<~'SQL');
		SELECT format('(SELECT min(pg_sequence_last_value(s)) FROM unnest(%L::regclass[]) s)', array_agg(oid::regclass))
		FROM pg_class WHERE relname = 'lease'
		SQL
	my $now = $shard->sql('SELECT extract(epoch FROM now()) * 1000');

	ok($shard->wait_until("$leases > $now"), 'for all of them');
};

subtest 'a write' => sub {
	$shard->sql(q{INSERT INTO "t 1" VALUES (1, 10, 'ant')});
	ask_worker();
	is(entries('ant'), 1, 'is in the next watermark');

	my $writer = GlobalIndex::Session->new($cluster->shard(1));
	$writer->sql(q{BEGIN; INSERT INTO "Far away"."t 2" VALUES (2, 11, 'bee')});
	$shard->sql(q{INSERT INTO "t 2" VALUES (2, 12, 'cat')});
	ok(all_rest(), 'that stays open needs no polls');
	$writer->sql('COMMIT');
	ask_worker();
	is(entries('bee'), 1, 'and is in the first watermark after its commit');
};

for my $case (
	[ 1, 'ALTER TABLE "t 1" DISABLE TRIGGER USER' ],
	[ 2, 'VACUUM FULL "t 2"' ],
	[ 3, 'ALTER TABLE "t 3" ALTER k TYPE varchar' ],
	[ 4, 'BEGIN; ALTER TABLE "t 4" RENAME TO old; CREATE TABLE "t 4" (LIKE old INCLUDING ALL);
		  GRANT SELECT ON "t 4" TO readers; COMMIT' ],
	[ 5, 'DROP FUNCTION ' . $here->sql(q{SELECT capture_schema('shard1', '"Far away"."t 5"')}) . '.poll' ],
	[ 6, 'ALTER TABLE leaf DISABLE TRIGGER USER' ])
{
	my ($number, $command) = @$case;
	my $epoch = $here->sql('SELECT ' . column_of($number, 'owner_epoch'));

	all_rest() or die 'the followers do not rest';
	$shard->sql($command);
	ask_worker();
	cmp_ok($here->sql('SELECT ' . column_of($number, 'owner_epoch')), '>', $epoch, "noticed at once: $command");
}

# A read that the index covers asks no shard, unless the grant is not known.
for my $case (
	[ 'REVOKE readers FROM reader', 'GRANT readers TO reader' ],
	[ 'REVOKE SELECT ON "t 1" FROM readers', 'GRANT SELECT ON "t 1" TO readers' ],
	[ 'REVOKE USAGE ON SCHEMA "Far away" FROM readers', 'GRANT USAGE ON SCHEMA "Far away" TO readers' ])
{
	my ($revoke, $grant) = @$case;
	my $reader = GlobalIndex::Session->new($cluster->coordinator, 'SET ROLE reader');
	my $read = q{SELECT id FROM t WHERE k = 'k1'};

	all_rest() or die 'the followers do not rest';
	my $before = $reader->ask($read);
	$shard->sql($revoke);
	ask_worker();
	is("$before, " . $reader->ask($read), '1, error 42501', "noticed at once: $revoke");
	$shard->sql($grant);
}

subtest 'a crash of the shard' => sub {
	$cluster->shard(1)->crash;
	$cluster->shard(1)->start;
	$shard->ask('');
	$shard->sql(q{INSERT INTO "Far away"."t 3" VALUES (3, 13, 'dog')});
	ok(all_rest(), 'they rest again');
	is(entries('dog') . $cluster->faults, 1, 'and the index is whole');
};

done_testing();
