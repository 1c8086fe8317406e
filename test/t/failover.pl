# Standbys: reads on one, and the promotion of one that lost its last commits.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => "CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept);
				CREATE INDEX by_n ON t USING global (n) WITH (mode = 'async')");

# A standby that has all of its primary's commits so far, and is stopped.
sub standby_of
{
	my ($primary) = @_;
	my $standby = GlobalIndex::Node->new($primary->name . '_standby');

	$primary->backup('now');
	$standby->init_from_backup($primary, 'now');
	$standby->set_standby_mode;
	return $standby;
}

# Crashes a shard, and promotes a standby at its address.
sub replace_shard
{
	my ($number, $standby) = @_;

	$stage->shard($number)->crash;
	$standby->configure('port = ' . $stage->shard($number)->port)->start;
	$standby->promote;
	return;
}

sub epoch
{
	my ($partition) = @_;
	return $stage->sql('SELECT ' . $stage->status($partition, 'owner_epoch'));
}

sub keys_found
{
	my (@keys) = @_;
	return join ',', map { $stage->find($_) } @keys;
}

subtest 'a shard loses commits that the worker has applied' => sub {
	my $standby = standby_of($stage->shard(2));
	my ($epoch, $other) = (epoch('t2'), epoch('t3'));

	$stage->sql("UPDATE t SET k = 'dog', n = 21 WHERE k = 'bee'; INSERT INTO t VALUES (2, 10, 'eel')");
	$stage->wait_trimmed;
	replace_shard(2, $standby);
	$stage->wait_applied;
	is(keys_found(qw(bee dog eel)), '2,,', 'the index goes back with it');
	cmp_ok(epoch('t2'), '>', $epoch, 'under a new epoch');
	is(epoch('t3'), $other, 'for that partition alone');

	# The shard draws version numbers that the lost commits had.
	$stage->sql("UPDATE t SET n = 22 WHERE k = 'bee'");
	$stage->recovers_ok('later changes are applied');
};

subtest 'a shard loses commits that the worker has not seen' => sub {
	my $standby = standby_of($stage->shard(3));

	$stage->pause_worker;
	$stage->sql("UPDATE t SET k = 'fox' WHERE k = 'cat'");
	replace_shard(3, $standby);
	$stage->resume_worker;
	$stage->wait_applied;
	is(keys_found(qw(cat fox)), '3,', 'the index goes back with it');
	is($stage->outcome("INSERT INTO t VALUES (1, 20, 'cat')"), 'error 23505', 'and the old key is taken');
	$stage->recovers_ok('the indexes are whole');
};

subtest 'a shard crashes with synchronous_commit off' => sub {
	my $shard = $stage->shard(1);

	$shard->configure('synchronous_commit = off', "wal_writer_delay = '10s'")->restart;
	$stage->wait_applied;
	$stage->sql("UPDATE t SET k = 'gnu' WHERE k = 'ant'");
	$shard->crash;
	$shard->start;
	$stage->recovers_ok('the index follows what survived');

	# The worker sees one change in the log, and a later one only in the row.
	$stage->hold('worker_before_apply');
	$stage->hold('worker_before_ack');
	$stage->on(1)->sql("INSERT INTO t VALUES (1, 25, 'owl')");
	$stage->await('worker_before_apply');
	$stage->on(1)->sql("UPDATE t SET k = 'pig' WHERE id = 25");
	$stage->release('worker_before_apply');
	$stage->await('worker_before_ack');
	$shard->crash;
	$shard->start;
	$stage->on(1)->sql("INSERT INTO t SELECT 1, i FROM generate_series(100, 199) i");
	$stage->release('worker_before_ack');
	$stage->recovers_ok('also of direct writes that the worker had applied');
};

my $primary = $stage->coordinator;
my $standby = standby_of($primary);

subtest 'a standby coordinator asks every foreign partition' => sub {
	$stage->sql("INSERT INTO t VALUES (2, 30, 'hen', 300); UPDATE t SET k = 'ibis' WHERE k = 'cat'");
	$stage->wait_trimmed;
	$standby->start;
	$stage->set_coordinator($standby);
	is(keys_found(qw(hen ibis cat)), '30,3,', 'so it is right, however far behind');
	is($stage->sql('SELECT id FROM t WHERE n = 300'), 30, 'through an async index too');
	is($stage->contacted("SELECT id FROM t WHERE k = 'bee'"), '{shard1,shard2,shard3}', 'by their own account');
	$stage->set_coordinator($primary);
};

subtest 'the coordinator loses its last commits' => sub {
	my $writer = $stage->stop_at('after_shard_commit', "INSERT INTO t VALUES (1, 40, 'jay')");

	$primary->crash;
	$standby->promote;
	$stage->set_coordinator($standby);
	is(keys_found(qw(hen ibis cat jay)), '30,3,,40', 'reads are right at once');
	like($stage->outcome("INSERT INTO t VALUES (3, 41, 'hen')"), qr/^error (23505|55000)$/, 'no key is given twice');
	$stage->recovers_ok('the standby takes over by itself');
	is(join(',', map { $stage->entries($_) } qw(hen ibis cat jay)), '30,3,,40', 'with the entries that it lacked');
	is($stage->outcome("INSERT INTO t VALUES (1, 42, 'cat')"), '', 'and takes writes');
};

subtest 'the old coordinator comes back' => sub {
	$primary->start;
	$stage->set_coordinator($primary);
	$stage->wait_until("SELECT bool_and(state = 'passive') FROM global_index.watermarks");
	is($stage->find('cat'), 42, 'it reads right');
	is($stage->outcome("INSERT INTO t VALUES (3, 50, 'kiwi')"), 'error 55000', 'and claims no key');
	$stage->set_coordinator($standby);
	$stage->sql("INSERT INTO t VALUES (3, 50, 'kiwi')");
	$stage->recovers_ok('the new one is undisturbed');
};

done_testing();
