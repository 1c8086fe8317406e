# What the coordinator still trusts after a restart, while a shard is down.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE UNIQUE INDEX by_k ON t USING global (k)');
my $coordinator = $stage->coordinator;
my $dead = $stage->shard(3);

sub state_of
{
	my ($partition) = @_;
	return $stage->sql('SELECT ' . $stage->status($partition, 'state'));
}

sub await_ready
{
	my ($partition) = @_;
	return $stage->wait_until($stage->status($partition, 'state') . " = 'ready'");
}

# Once the live shards have been polled again, the worker has made up its mind.
sub await_verdict
{
	$stage->wait_until($stage->status('t3', 'last_error') . ' IS NOT NULL');
	for my $partition (qw(t1 t2))
	{
		my $now = $stage->sql('SELECT clock_timestamp()');

		await_ready($partition);
		$stage->wait_until($stage->status($partition, 'watermark') . " > '$now'");
	}
	return;
}

sub revive
{
	$dead->start;
	return $stage->recovers_ok('all is whole when the shard is back');
}

subtest 'a clean restart' => sub {
	$stage->hold('worker_before_apply');
	$stage->half_commit(q{INSERT INTO t VALUES (3, 10, 'dog')});
	$dead->stop;
	for my $round (qw(once twice))
	{
		$coordinator->restart;
		await_ready('t3');
		is($stage->find('ant'), 1, "$round: other keys are read");
		is($stage->outcome("INSERT INTO t VALUES (1, length('$round') + 20, '$round')"), '', 'and written');
		is($stage->outcome(q{INSERT INTO t VALUES (1, 11, 'cat')}), 'error 08001', "the dead shard's are not free");
		is($stage->outcome(q{INSERT INTO t VALUES (1, 11, 'dog')}), 'error 08001', 'nor is that of a commit that failed');
	}
	revive();
	is($stage->entries('dog'), 10, 'which is then repaired');
};

for my $mode (qw(immediate crash))
{
	subtest "saved trust is used once: $mode" => sub {
		$dead->stop;
		$coordinator->restart;
		await_ready('t3');
		$mode eq 'crash' ? $coordinator->crash : $coordinator->stop($mode);
		$coordinator->start;
		await_verdict();
		is(state_of('t3'), 'catching_up', 'the dead shard is not trusted');
		revive();
	};
}

subtest 'no shard can confirm it' => sub {
	$_->stop for $stage->shards;
	$coordinator->restart;
	$stage->wait_until('SELECT bool_and(last_error IS NOT NULL) FROM global_index.watermarks');
	is(state_of('t3'), 'catching_up', 'nothing is trusted');
	$stage->shard(1)->start;
	await_ready('t3');
	pass('until one can');
	$stage->shard(2)->start;
	revive();
};

subtest 'the files of an earlier shutdown are put back' => sub {
	my $files = $coordinator->data_dir;

	$coordinator->stop;
	PostgreSQL::Test::Utils::system_or_bail('cp', '-a', $files, "$files.old");
	$coordinator->start;

	# No other shard's count of batches shows this.
	$stage->wait_applied;
	$stage->sql(q{INSERT INTO t VALUES (3, 12, 'eel')});
	$stage->wait_trimmed;
	$dead->stop;
	$coordinator->stop;
	rename $files, "$files.new" and rename "$files.old", $files or BAIL_OUT("cannot rename $files: $!");
	$coordinator->start;
	await_verdict();
	is($stage->outcome(q{INSERT INTO t VALUES (1, 13, 'eel')}), 'error 08001', 'the dead shard is not trusted');
	revive();
};

subtest 'the files from before an index was dropped are put back' => sub {
	my $files = $coordinator->data_dir;

	$stage->sql('CREATE UNIQUE INDEX by_n ON t USING global (n)');
	$stage->wait_applied;
	$stage->wait_trimmed;
	$coordinator->stop;
	PostgreSQL::Test::Utils::system_or_bail('cp', '-a', $files, "$files.indexed");
	$coordinator->start;

	# The shard does not log this update, so its count of batches stays.
	$stage->sql('DROP INDEX by_n');
	$stage->wait_until(
		q{(SELECT NOT obj_description(oid)::jsonb->'columns' @> '[{"name": "n"}]' FROM pg_class WHERE relname = 'state')},
		2);
	$stage->sql(q{UPDATE t SET n = 99 WHERE k = 'bee'});
	$coordinator->stop;
	rename $files, "$files.dropped" and rename "$files.indexed", $files or BAIL_OUT("cannot rename $files: $!");
	$coordinator->start;

	$stage->recovers_ok('the index is reconciled');
	is($stage->outcome(q{INSERT INTO t VALUES (1, 14, 'fox', 99)}), 'error 23505', 'and has the new key');
};

done_testing();
