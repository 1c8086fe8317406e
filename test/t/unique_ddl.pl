# Uniqueness when a commit fails half way beside DDL, and is not yet repaired.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE INDEX by_k ON t USING global (n) WITH (direct_writes = accept)');
my $blocker = $stage->session;

# Returns a concurrent build that is done with t1 and t2, and waits for $blocker.
sub build_up_to_t3
{
	my $pid = $blocker->sql('SELECT pg_backend_pid()');
	my $builder =
	  $stage->stop_at('compare_entries_read', 'CREATE UNIQUE INDEX CONCURRENTLY u ON t USING global (k) WITH (direct_writes = accept)');

	$blocker->sql('BEGIN; DELETE FROM t3 WHERE false');
	$stage->release('compare_entries_read');
	$stage->wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE $pid = ANY (pg_blocking_pids(pid)))");
	return $builder;
}

subtest 'a concurrent build finds a duplicate that has no entry' => sub {
	my $builder = build_up_to_t3();

	$stage->pause_worker;
	$stage->half_commit(q{INSERT INTO t VALUES (2, 10, 'cat')});
	$blocker->sql('COMMIT');
	is($builder->finish, 'error 23505', 'it fails');
	$stage->resume_worker;
	$stage->sql('DROP INDEX u; DELETE FROM t WHERE id = 10');
};

subtest 'a key is kept in the partitions that are built' => sub {
	my $builder = build_up_to_t3();

	$stage->pause_worker;
	$stage->half_commit(q{INSERT INTO t VALUES (2, 11, 'dog')});
	is($stage->outcome(q{INSERT INTO t VALUES (2, 12, 'dog')}), 'error 23505', 'a rival fails');
	$stage->resume_worker;
	$blocker->sql('COMMIT');
	is($builder->finish, '', 'the build succeeds');
};

subtest 'a claim checks the member that a partition has by then' => sub {
	$stage->wait_applied;
	my $rival = $stage->stop_at('after_take', q{INSERT INTO t VALUES (3, 13, 'eel')});

	$stage->pause_worker;
	$stage->sql('TRUNCATE t2');
	$stage->half_commit(q{INSERT INTO t VALUES (2, 14, 'eel')});
	$stage->release('after_take');
	is($rival->finish, 'error 23505', 'it fails');
	$stage->resume_worker;
};

$stage->wait_applied;
is($stage->faults, '', 'no fault is left');

done_testing();
