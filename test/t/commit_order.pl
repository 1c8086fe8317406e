# Where shards allow no prepared transactions, they commit in an order that
# cannot leave a unique key on two rows, or the transaction is refused.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	conf => 'global_index.atomic_commit = auto',
	shard_conf => 'max_prepared_transactions = 0',
	indexes => "ALTER TABLE t DETACH PARTITION t1; DROP FOREIGN TABLE t1;
				CREATE TABLE t1 PARTITION OF t (PRIMARY KEY (s, id)) FOR VALUES IN (1);
				CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)");
my $id = 100;

sub holders
{
	my ($key) = @_;
	return $stage->sql("SELECT string_agg(s::text, ' ') FROM t WHERE k || '' = '$key'");
}

# Gives a new key to a row of one partition, and returns the statements that move it to another.
sub move
{
	my ($key, $from, $to) = @_;

	$stage->sql("INSERT INTO t VALUES ($from, @{[ ++$id ]}, '$key')");
	return "DELETE FROM t WHERE k = '$key'; INSERT INTO t VALUES ($to, @{[ ++$id ]}, '$key');";
}

subtest 'a key is freed before it is taken' => sub {
	for ([ 2, 3 ], [ 3, 2 ], [ 2, 1 ])
	{
		my ($from, $to) = @$_;

		is($stage->outcome('BEGIN;' . move("whole$from$to", $from, $to) . 'COMMIT'), '', "from $from to $to");
		is(holders("whole$from$to"), $to, 'it moves');
		is($stage->session('after_ordered_commit:error')->ask('BEGIN;' . move("cut$from$to", $from, $to) . 'COMMIT'),
			'error P0001', 'a commit is cut short');
		is(holders("cut$from$to"), '', 'and no row has it');
	}
};

subtest 'also if TRUNCATE frees it' => sub {
	for ([ 2, 3 ], [ 3, 2 ])
	{
		my ($from, $to) = @$_;

		$stage->sql("INSERT INTO t VALUES ($from, @{[ ++$id ]}, 'truncated$from')");
		is( $stage->session('after_ordered_commit:error')
			  ->ask("BEGIN; TRUNCATE t$from; INSERT INTO t VALUES ($to, @{[ ++$id ]}, 'truncated$from'); COMMIT"),
			'error P0001',
			'a commit is cut short');
		is(holders("truncated$from"), '', 'and no row has the key');
		$stage->wait_applied;
	}
};

subtest 'where there is no safe order' => sub {
	my $crossing = 'BEGIN;' . move('east', 2, 3) . move('west', 3, 2) . 'COMMIT';
	my $outward = 'BEGIN;' . move('out', 1, 2) . 'COMMIT';
	my (undef, undef, $message) = $stage->coordinator->psql('postgres', $outward);

	is($stage->outcome($crossing), 'error 55000', 'keys that cross are refused');
	like($message, qr/HINT: .*max_prepared_transactions .*"shard2"/, 'and one that leaves the coordinator');
	is(join(',', map { holders($_) } qw(east west out)), '2,3,1', 'nothing has changed');

	is($stage->outcome('BEGIN; SAVEPOINT p;' . move('undone', 3, 2) . 'ROLLBACK TO p;' . move('done', 2, 3) . 'COMMIT'),
		'', 'a move that was rolled back does not count');
	is($stage->outcome("INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 1, 'c')"), '', 'nor do new keys');

	is($stage->outcome("INSERT INTO t VALUES (3, 1, 'b') ON CONFLICT (k) DO UPDATE SET s = 3, id = 2") . ', ' . holders('b'),
		'error 55000, 2', 'a row that moves could be lost in any order');

	$stage->sql("INSERT INTO t VALUES (3, 1003, 'shared'); CREATE ROLE deputy SUPERUSER;
				 CREATE USER MAPPING FOR deputy SERVER shard3 OPTIONS (user '@{[ $stage->sql('SELECT user') ]}')");
	is($stage->outcome("BEGIN; DELETE FROM t WHERE k = 'shared'; SET LOCAL ROLE deputy;
						INSERT INTO t VALUES (3, 4, 'shared'); COMMIT"),
		'error 55000', 'nor is there an order between two user mappings of one server');

	$stage->shard(2)->configure('max_prepared_transactions = 5')->restart;
	is($stage->outcome($outward) . holders('out'), 2, 'the hint helps');
	is($stage->outcome("SET global_index.atomic_commit = off; BEGIN;" . move('off', 1, 2) . 'COMMIT'),
		'error 55000', 'unless atomic_commit is off');
};

subtest 'atomic_commit = required' => sub {
	$stage->sql('SET global_index.atomic_commit = REQUIRED');
	is($stage->outcome("INSERT INTO t VALUES (2, 2000, 'd'), (3, 2000, 'e')"), 'error 55000', 'refuses what is not atomic');
	is(holders('d') . holders('e'), '', 'before anything commits');
	is($stage->outcome("INSERT INTO t VALUES (3, 2000, 'e')"), '', 'one shard is atomic by itself');
	is($stage->outcome("INSERT INTO t VALUES (1, 2000, 'f'), (2, 2000, 'd')"), '', 'and others can be prepared');
};

$stage->wait_applied;
is($stage->faults, '', 'the index is whole in the end');
done_testing();
