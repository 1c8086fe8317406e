# The connection to an index server fails between a write and its commit.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Relay;
use GlobalIndex::Stage;
use PostgreSQL::Test::Utils;
use Test::More;

my $stage = GlobalIndex::Stage->new(indexes => 'CREATE INDEX by_k ON t USING global (k)');
my $ix = $stage->add_server('ix');
my $on_ix = GlobalIndex::Session->new($ix);

$stage->sql(<<~'SQL');
	DROP INDEX by_k;
	CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (servers = 'ix');
	CALL wait_ready()
	SQL
my ($one, $two) = map { $stage->session } 1, 2;

my $writers = q{FROM pg_stat_activity WHERE state = 'idle in transaction'};
my $cut = "SELECT count(pg_terminate_backend(pid, 60000)) $writers";

sub is_on_shard
{
	my ($id) = @_;
	return $stage->on(1)->sql("SELECT EXISTS (SELECT FROM t WHERE id = $id)");
}

# With nothing amiss, the answer to a statement's write is confirmation enough
$on_ix->sql($_) for q{ALTER SYSTEM SET log_statement = 'all'}, 'SELECT pg_reload_conf()';
$on_ix->wait_until(q{current_setting('log_statement') = 'all'});
$one->sql("INSERT INTO t VALUES (1, $_, 'k$_')") for 100 .. 119;
my $log = slurp_file($ix->logfile);
is(scalar(() = $log =~ /: INSERT INTO global_index_shard.entries/g), 20, 'each insert claims its key');
cmp_ok(scalar(() = $log =~ /: SELECT pg_advisory_xact_lock\(/g), '<', 20, 'and need not confirm that');

# A writer whose connection is cut has lost its claim, and must not commit
$one->sql(q{BEGIN; INSERT INTO t VALUES (1, 17, 'hen')});
$on_ix->sql($cut);
$two->sql(q{INSERT INTO t VALUES (2, 18, 'hen')});
is($one->ask('COMMIT'), 'error 08006', 'a lost claim fails the commit');
is(is_on_shard(17), 'f', 'before the shard commits');

my $writer = $stage->stop_at('before_doubt', q{INSERT INTO t VALUES (1, 21, 'jay')});
$on_ix->sql($cut);
$stage->release('before_doubt');
is($writer->finish . is_on_shard(21), 'error 08006f', 'so it does for a single statement');

# Once that was checked, a rival has to wait for the outcome instead
$stage->hold('shard1');
$one->start(q{INSERT INTO t VALUES (1, 19, 'ibis', 0, 'linger')});
$stage->await('shard1');
$on_ix->sql($cut);
$two->start_blocked(q{INSERT INTO t VALUES (2, 20, 'ibis')});
$stage->release('shard1');
is($one->finish, 'error 08006', 'a claim is lost while its shard commits');
is($two->finish, 'error 23505', 'the rival does not get the key');

# A COMMIT that arrives late must not slip in behind the repair of its row
for my $sql ('%s', 'BEGIN; %s; COMMIT')
{
	$stage->wait_applied;
	$stage->hold('before_index_commit');
	$writer = $stage->session('before_index_commit:wait');
	$writer->start(sprintf $sql, q{INSERT INTO t VALUES (1, 30, 'moth')});
	my $pid = $stage->await('before_index_commit');
	my $late = $on_ix->sql("SELECT pid $writers AND backend_xid IS NOT NULL");

	kill 'STOP', $late;
	$stage->on(1)->sql('DELETE FROM t WHERE id = 30');
	$stage->release('before_index_commit');
	$stage->wait_until("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $pid");
	$stage->sql("SELECT pg_cancel_backend($pid)");
	is($writer->finish, 'error 57014', 'a writer gives up on its COMMIT');
	ok($on_ix->wait_until(q{EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)}),
		'the repair waits for it');
	kill 'CONT', $late;
	$stage->wait_applied;
	is($stage->entries('moth'), '', 'and then removes its entry');
}

# Here nothing tells the writer that the server has let go
my $relay = GlobalIndex::Relay->new($ix);
$stage->sql(sprintf "ALTER SERVER ix OPTIONS (SET port '%d')", $relay->port);
$two = $stage->session;
$two->sql('SELECT FROM t WHERE s = 2');
$writer = $stage->stop_at('before_doubt', q{INSERT INTO t VALUES (1, 22, 'kiwi')});
$relay->sever;
is($two->ask(q{INSERT INTO t VALUES (2, 23, 'kiwi')}), '', 'a rival takes a claim that was lost unnoticed');
$stage->release('before_doubt');
is($writer->finish . is_on_shard(22), 'error 08006f', 'and the loser does not commit');

$writer = $stage->session;
$writer->sql($_) for 'BEGIN', q{INSERT INTO t VALUES (1, 24, 'lark')};
$relay->sever;
is($writer->ask('COMMIT') . is_on_shard(24), 'error 08006f', 'nor does a transaction block that has no rival');

$stage->wait_applied;
is($stage->coordinator->sql('SELECT faults()'), '', 'no failed commit leaves a fault');

done_testing();
