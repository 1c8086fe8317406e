# The connection to an index server fails between a write and its commit.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Relay;
use GlobalIndex::Stage;
use Test::More;

my $stage = GlobalIndex::Stage->new(
	conf => 'global_index.max_members = 16',
	indexes => 'CREATE INDEX by_k ON t USING global (k) WITH (direct_writes = accept); CREATE INDEX by_n ON t USING global (n) WITH (direct_writes = accept)');
my $ix = $stage->use_index_server;
my $on_ix = GlobalIndex::Session->new($ix);
my ($one, $two) = map { $stage->session } 1, 2;

my $writers = q{FROM pg_stat_activity WHERE state = 'idle in transaction'};
my $cut = "SELECT count(pg_terminate_backend(pid, 60000)) $writers";

sub is_on_shard
{
	my ($id) = @_;
	return $stage->on(1)->sql("SELECT EXISTS (SELECT FROM t WHERE id = $id)");
}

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
sub rival_waits
{
	my ($id, $key, $name) = @_;

	$stage->hold('shard1');
	$one->start("INSERT INTO t VALUES (1, $id, '$key', 0, 'linger')");
	$stage->await('shard1');
	$on_ix->sql($cut);
	is($two->ask("BEGIN; SET global_index.claim_timeout = '50ms'; INSERT INTO t VALUES (2, $id, '$key'); ROLLBACK"),
		'error 55P03', "$name: a rival waits as long as claim_timeout allows");
	ok($two->start_blocked("INSERT INTO t VALUES (2, $id, '$key')"), "$name: another waits");
	$stage->release('shard1');
	is($one->finish, 'error 08006', "$name: the writer fails after its shard has committed");
	is($two->finish, 'error 23505', "$name: the rival does not get the key");
	return;
}
rival_waits(19, 'ibis', 'a key in doubt');

$stage->wait_applied;
$stage->pause_worker;
$stage->half_commit("INSERT INTO t SELECT 1, i, repeat(md5(i::text), 30) FROM generate_series($_, $_ + 19) i")
  for map { 1000 * $_ } 1 .. 8;
rival_waits(20, 'imp', 'more doubt than can be listed');
$stage->resume_worker;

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

# Two foreign servers can be one database, and two sessions there one transaction
$stage->sql(sprintf "SELECT add_server('alias', '%s', '%s', 'postgres')", $ix->host, $ix->port);
$stage->sql(q{CREATE INDEX by_alias ON t USING global (n) WITH (direct_writes = accept, servers = 'alias')});
$two->sql(q{SET statement_timeout = '30s'});
is($two->ask(q{INSERT INTO t VALUES (2, 26, 'newt', 1)}), '', 'a statement writes through both');
is($two->ask(q{BEGIN; INSERT INTO t VALUES (2, 27, 'owl', 1); COMMIT}), '', 'and so does a transaction block');
$stage->sql('DROP INDEX by_alias');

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

$writer = $stage->stop_at('before_doubt', q{INSERT INTO t VALUES (1, 25, 'mole')});
$relay->sever;
$stage->release('before_doubt');
is($writer->finish . is_on_shard(25), 'error 08006f', 'nor a single statement');

$stage->wait_applied;
is($stage->coordinator->sql('SELECT faults()'), '', 'no failed commit leaves a fault');

done_testing();
