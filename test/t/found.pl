# The row of a unique key is the whole answer, whatever partitions are distrusted,
# unless there can be a duplicate.  Here a crash of the coordinator ends all trust,
# and shard 3 stays down, so a read that asks it fails.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	indexes => "CREATE UNIQUE INDEX by_k ON t USING global (k);
				CREATE UNIQUE INDEX by_note ON t USING global (lower(note)) WHERE live;
				CREATE TABLE wanted AS SELECT unnest('{ant,bee}'::text[]) AS k; ANALYZE wanted");
my $needs_it = 'error 08001';

sub without_shard_3
{
	my ($test) = @_;

	$stage->shard(3)->stop;
	$stage->coordinator->crash;
	$stage->coordinator->start;
	$test->();
	$stage->shard(3)->start;
	return $stage->wait_applied;
}

# By a read that the entries cover, and by one that they do not.
sub ids
{
	my ($condition) = @_;
	my ($covering, $pointer) = map { $stage->outcome("SELECT $_ FROM t WHERE $condition") =~ s/\n/ /gr }
	  'id', 'coalesce(id, n)';

	return $covering eq $pointer ? $covering : "covering: $covering; pointer: $pointer";
}

sub notes_are_gone
{
	return $stage->wait_until('NOT EXISTS (TABLE global_index.duplicate)');
}

without_shard_3(sub {
	is(ids("k = 'bee'"), 2, 'a key that is found needs no other shard');
	is(ids("k = 'bee' AND n = 0"), '', 'even if its row fails another condition');
	is(ids("k IN ('bee', 'ant') ORDER BY k DESC"), '2 1', 'nor does a list of them');
	is(ids("k IN ('bee', 'ant') ORDER BY k OFFSET 1 LIMIT 1"), 2, 'with a limit');
	is(ids('k IN (TABLE wanted) ORDER BY id'), '1 2', 'or a join');
	is(ids("lower(note) = 'a' AND live"), 1, 'or a partial index on an expression');
	is($stage->sql('SELECT sum(fallbacks) FROM global_index.indexes'), 0, 'none of that is a fallback');

	is(ids("k = 'cat'"), $needs_it, 'a key on the dead shard needs it');
	is(ids("k = 'dog'"), $needs_it, 'so does one that is not found');
	is(ids("k IN ('bee', 'dog')"), $needs_it, 'also in a list');
	is(ids("k BETWEEN 'bee' AND 'bef'"), $needs_it, 'and a range');
	is($stage->outcome("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT id FROM t WHERE k = 'bee'; ROLLBACK"),
		$needs_it, 'and SERIALIZABLE');
});

subtest 'an entry is only a hint' => sub {
	$stage->hold('worker_before_apply');
	$stage->half_commit("UPDATE t SET k = 'asp', live = false WHERE k = 'ant'");
	$stage->await('worker_before_apply');
	$stage->half_commit("INSERT INTO t VALUES (3, 4, 'ant', 40, 'A')");
	is(ids("k = 'ant'"), 4, 'if its row has lost the key, the others are asked');
	is(ids("k IN ('ant', 'asp') ORDER BY k"), '4 1', 'also for a list');
	is(ids("lower(note) = 'a' AND live"), 4, 'or has left the predicate');
	$stage->release('worker_before_apply');
	$stage->wait_applied;
};

subtest 'a trusted entry needs no shard' => sub {
	my $sql = "SELECT id FROM t WHERE k = 'bee'";

	without_shard_3(sub {
		$stage->wait_until($stage->status('t2', "state = 'ready'"));
		$stage->shard(2)->stop;
		is($stage->outcome($sql), 2, 'if it has all the columns');
		is($stage->outcome("$sql AND id % 2 = 1"), '', 'its conditions are checked');
		$stage->shard(2)->start;
	});
};

subtest 'direct writes' => sub {
	$stage->sql('ALTER INDEX by_k SET (direct_writes = accept); ALTER INDEX by_note SET (direct_writes = accept)');
	without_shard_3(sub { is(ids("k = 'bee'"), $needs_it, 'while they are accepted, a duplicate is possible') });

	$stage->hold('worker_before_apply');
	$stage->on(3)->sql("INSERT INTO t VALUES (3, 5, 'bee')");
	$stage->await('worker_before_apply');
	$stage->sql('ALTER INDEX by_k SET (direct_writes = refuse)');
	without_shard_3(sub { is(ids("k = 'bee'"), $needs_it, 'and afterwards, until the last has been applied') });
	without_shard_3(sub { is(ids("k = 'asp'"), $needs_it, 'a duplicate that is known outlives a crash') });

	$stage->sql('DELETE FROM t WHERE s = 3 AND id = 5');
	notes_are_gone();
	without_shard_3(sub { is(ids("k = 'bee'"), 2, 'once it is gone, a row proves itself again') });
};

subtest 'a value that equals two keys' => sub {
	my $key = q{(timestamp '2030-03-31 00:30' + n * interval '1 minute')};

	$stage->sql("CREATE UNIQUE INDEX by_time ON t USING global ($key); INSERT INTO t VALUES (1, 7, 'dst1', 120)");
	$stage->wait_applied;
	$stage->hold('worker_before_apply');
	$stage->half_commit(q{INSERT INTO t VALUES (2, 8, 'dst2', 180)});
	$stage->sql(q{SET timezone = 'Europe/Berlin'});
	is(ids("$key = timestamptz '2030-03-31 03:30' ORDER BY id"), '7 8', 'as one does where the clocks go forward');
	$stage->release('worker_before_apply');
	$stage->sql('RESET timezone; DELETE FROM t WHERE id IN (7, 8); DROP INDEX by_time');
	$stage->wait_applied;
};

subtest 'a shard that may have missed changes' => sub {
	$stage->hold('repair_read');
	$stage->on(3)->sql("BEGIN; ALTER TABLE t DISABLE TRIGGER ALL; INSERT INTO t VALUES (3, 6, 'bee'); COMMIT");
	$stage->await('repair_read');
	is(ids("k = 'bee' ORDER BY id"), '2 6', 'is asked while it is reconciled');
	$stage->release('repair_read');
	$stage->wait_applied;
	without_shard_3(sub { is(ids("k = 'asp'"), $needs_it, 'and afterwards, if that has met a duplicate') });
};

done_testing();
