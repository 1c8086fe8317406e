# Background work starts, and goes on, whatever happens beside it.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use List::Util qw(any);
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE INDEX by_k ON t USING global (k)');
my $ix = $stage->use_index_server;
my $holder = $stage->session;

# Has the janitor that watches leave, as it does when it finds the table locked.
# Returns whether the next one came after a pause shorter than its life.
sub is_replaced_soon
{
	my $janitors = q{FROM pg_stat_activity WHERE backend_type = 'global_index janitor'};
	my $clock = $stage->session;
	my $only;

	$clock->wait_until("SELECT count(*) = 1 $janitors")
	  until $only = $clock->sql("SELECT min(pid), min(backend_start) $janitors HAVING count(*) = 1");
	my ($pid, $born) = split /\|/, $only;
	my $seen = $born;

	$holder->sql('BEGIN; LOCK t');
	while (my $now = $clock->sql("SELECT now() $janitors AND pid = $pid"))
	{
		$seen = $now;
	}
	$holder->sql('COMMIT');
	$clock->wait_until("EXISTS (SELECT $janitors)");
	return $clock->sql("SELECT min(backend_start) - '$seen' < timestamptz '$seen' - '$born' $janitors") eq 't';
}

# After a failure the pause is at least as long as the janitor had run, which for
# this one can be months.  So one shorter pause is proof, and a slow machine only
# needs more tries.
subtest 'a janitor that leaves a locked table is not taken for failed' => sub {
	$stage->wait_until('NOT EXISTS (TABLE global_index.leftover)');
	ok((any { is_replaced_soon() } 1 .. 30), 'the next one does not have to wait');
};

# The writer's patience has a limit, so here too a slow machine needs more tries.
subtest 'a writer waits until a restart has been noticed' => sub {
	ok((any { $ix->restart; $stage->outcome(q{INSERT INTO t VALUES (1, 4, 'dog')}) eq '' } 1 .. 10),
		'and then succeeds');
};

subtest 'a transaction on one table holds up no check for another' => sub {
	$stage->sql(
		q{CREATE TABLE u (id int NOT NULL, k text) PARTITION BY RANGE (id);
		  CREATE FOREIGN TABLE u1 PARTITION OF u DEFAULT SERVER shard1 OPTIONS (table_name 'u')});
	$stage->on(1)->sql('CREATE TABLE u (id int PRIMARY KEY, k text)');
	$stage->sql(q{CREATE UNIQUE INDEX ON u USING global (k) WITH (servers = 'ix')});

	$holder->sql('BEGIN; TRUNCATE t3');
	$ix->crash;
	$ix->start;
	ok($stage->session->ask_until(q{INSERT INTO u VALUES (1, 'ant')}, ''), 'its writes resume');
	$holder->sql('ROLLBACK');
	ok($stage->session->ask_until(q{INSERT INTO t VALUES (1, 5, 'cat')}, 'error 23505'), 'the first recovers later');
	$stage->sql('DROP TABLE u');
	$stage->wait_applied;
};

subtest 'a server that was frozen is used again even if logins are slow' => sub {
	my $set_timeout = "ALTER SYSTEM SET global_index.remote_timeout = '%s'; SELECT pg_reload_conf()";
	my $reader = $stage->session;

	$ix->configure('pre_auth_delay = 2')->reload;
	$stage->sql(sprintf $set_timeout, '500ms');
	$ix->freeze;
	$reader->sql('SET global_index.remote_timeout = 0; SET statement_timeout = 1000');
	ok($reader->wait_until(q{SELECT id = 2 FROM t WHERE k = 'bee'}), 'reads have given it up');
	$stage->sql(sprintf $set_timeout, '1h');
	$ix->thaw;
	ok($stage->session->wait_until(q{EXISTS (SELECT FROM global_index.locate('by_k', 'bee'))}),
		'a longer remote_timeout brings it back');
};

subtest 'a new database with only local partitions gets a worker' => sub {
	my $coordinator = $stage->coordinator;

	$stage->sql('CREATE DATABASE original');
	$coordinator->safe_psql(
		original => q{CREATE EXTENSION global_index CASCADE;
			CREATE TABLE l (id int PRIMARY KEY, k text) PARTITION BY RANGE (id);
			CREATE TABLE l1 PARTITION OF l DEFAULT;
			CREATE INDEX ON l USING global (k) WITH (reconcile_every = '1h')});
	$stage->sql('CREATE DATABASE copy TEMPLATE original');
	$coordinator->safe_psql(copy => q{INSERT INTO l VALUES (1, 'ant')});
	ok( $coordinator->wait_until(
			q{EXISTS (SELECT FROM pg_stat_activity
					  WHERE backend_type = 'global_index worker' AND datname = 'copy')}),
		'once its table is used');
};

done_testing();
