# Shards that die, freeze or drop connections are their own problem only.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept)');
my $coordinator = $stage->coordinator;
my $unreachable = qr/^error 08...$/;

sub others_work_ok
{
	my ($id) = @_;
	my $session = $stage->session;

	is($stage->find('cat', $session), 3, 'a key elsewhere is read');
	is($stage->find('nobody', $session), '', 'an absent key is absent');
	is($session->ask("INSERT INTO t VALUES (3, $id, 'new'); UPDATE t SET k = 'newer' WHERE k = 'new';
					  DELETE FROM t WHERE k = 'newer' RETURNING id"),
		$id, 'keys elsewhere are written');
	$stage->on(1)->sql("INSERT INTO t VALUES (1, $id, 'direct$id')");
	ok($stage->wait_until("EXISTS (SELECT FROM global_index.locate('by_k', 'direct$id'))"),
		'the worker follows the other shards');
	return;
}

subtest 'a dead shard' => sub {
	# The sweep that follows a build would log its own failure.
	$stage->wait_until('NOT EXISTS (TABLE global_index.leftover)');
	my $offset = -s $coordinator->logfile;

	$stage->shard(2)->crash;
	others_work_ok(10);
	like($stage->outcome($_), $unreachable, "an error, not an empty result: $_")
	  for "SELECT * FROM t WHERE k = 'bee'", "DELETE FROM t WHERE k = 'bee'",
	  "SELECT * FROM global_index.lookup(NULL::t, 'by_k', 'bee')";
	like($stage->outcome("INSERT INTO t VALUES (3, 11, 'bee')"), qr/^error (08...|23505)$/, 'its keys stay taken');

	$stage->wait_until($stage->status('t2', "last_error ~ 'could not connect to server \"shard2\"'"));
	is($stage->sql('SELECT ' . $stage->status('t3', 'last_error')), '', 'last_error names it, and no other');
	$stage->worker_rounds(1) for 1 .. 2;
	cmp_ok(scalar(() = slurp_file($coordinator->logfile, $offset) =~ /(?:WARNING|LOG): .*"(?:shard2|t2)"/g),
		'<=', 3, 'the log is not flooded');

	$stage->shard(2)->start;
	$stage->recovers_ok('the worker connects again');
	is($stage->sql('SELECT ' . $stage->status('t2', 'last_error')), '', 'and clears the error');
};

subtest 'a frozen shard' => sub {
	$stage->shard(2)->freeze;
	others_work_ok(20);
	is($stage->session->ask("SET statement_timeout = '200ms';
							 SELECT * FROM t WHERE k = 'bee'"),
		'error 57014', 'a read that needs it can be cancelled');
	ok($stage->wait_until($stage->status('t2', "last_error ~ 'shard2'")), 'the worker gives up on it');
	$stage->shard(2)->thaw;
	$stage->recovers_ok('and finds it again');
};

subtest 'a connection is lost' => sub {
	my $cut = "SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity
			   WHERE application_name ~ '^(postgres_fdw|global_index)'";

	for my $point (qw(before_take after_take after_doubt))
	{
		my $writer = $stage->stop_at($point, "INSERT INTO t VALUES (2, 30, 'dog')");

		$stage->on(2)->sql($cut);
		$stage->release($point);
		like($writer->finish, qr/^error (08...|57P01)$/, "a write fails at $point");
		is($stage->find('dog', $writer) . $stage->entries('dog'), '', 'and leaves nothing');
	}
	$stage->recovers_ok('no doubt remains');
};

subtest 'a shard dies with a key in doubt' => sub {
	$stage->pause_worker;
	$stage->half_commit("INSERT INTO t VALUES (2, 40, 'eel')");
	$stage->shard(2)->crash;
	$stage->resume_worker;
	others_work_ok(41);
	like($stage->outcome("SELECT id FROM t WHERE k = 'eel'"), $unreachable, 'the key cannot be read');
	like($stage->outcome("INSERT INTO t VALUES (3, 42, 'eel')"), $unreachable, 'nor claimed');
	$stage->shard(2)->start;
	is($stage->find('eel'), 40, 'the row comes back with its shard');
	$stage->recovers_ok('and gets its entry');
};

subtest 'the coordinator crashes while a shard is down' => sub {
	$stage->shard(2)->crash;
	$coordinator->crash;
	$coordinator->start;
	$stage->wait_until($stage->status($_, "state = 'ready'")) for qw(t1 t3);
	is($stage->sql('SELECT ' . $stage->status('t2', 'state')), 'catching_up', 'it cannot vouch for that shard');
	like($stage->outcome("SELECT id FROM t WHERE k = 'cat'"), $unreachable, 'so reads need it');
	like($stage->outcome("INSERT INTO t VALUES (3, 50, 'fox')"), $unreachable, 'and so do claims');

	is($stage->outcome('DROP INDEX by_n'), '', 'an index can be dropped');
	is($stage->outcome('ALTER TABLE t DETACH PARTITION t2'), '', 'the partition can be detached');
	others_work_ok(51);
	is($stage->outcome("INSERT INTO t VALUES (3, 52, 'bee')"), '', 'and its keys are free');
	is($stage->faults, '', 'the index is whole');
};

done_testing();
