# The round trips of writes to shards, and what can interrupt those writes.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Relay;
use GlobalIndex::Session;
use List::Util qw(sum);
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3);
my $shard = $cluster->shard(1);
my @relays = map { GlobalIndex::Relay->new($_) } $cluster->shards;

# The worker logs in as the table's owner, and so is not counted.
$cluster->make_t('foreign');
$cluster->sql(<<'SQL');
	CALL on_shards('CREATE ROLE app LOGIN; GRANT ALL ON t TO app');
	CREATE ROLE app;
	GRANT ALL ON t, t1 TO app;
	CREATE SEQUENCE ids START 100;
	GRANT ALL ON ids TO app;
SQL
$cluster->sql(<<"SQL") for 1 .. 3;
	ALTER SERVER shard$_ OPTIONS (SET port '${\ $relays[ $_ - 1 ]->port }');
	CREATE USER MAPPING FOR app SERVER shard$_ OPTIONS (user 'app', password_required 'false');
SQL
$cluster->sql('CREATE UNIQUE INDEX g ON t USING global (k)');
$cluster->wait_applied;

my ($session, $other) = map { GlobalIndex::Session->new($cluster->coordinator, 'SET ROLE app') } 1, 2;
my $serial = 0;

sub trips
{
	return sum map { $_->trips('app') } @relays;
}

# In the statements, "#" stands for a new row's id, and its key is "k#".  Earlier
# rounds let the session connect, and the server settle on a plan.
sub takes
{
	my ($wanted, $name, $sql, $output) = @_;
	my ($before, $answer);

	for (1 .. 7)
	{
		my $id = 1000 * ++$serial;

		$session->sql("INSERT INTO t VALUES (1, $id, 'k$id')");
		$before = trips();
		$answer = $session->sql($sql =~ s/#/$id/gr) =~ s/$id/#/gr;
	}
	return is(trips() - $before . " $answer", "$wanted " . ($output // ''), "$name: $wanted");
}

my $insert = q{INSERT INTO t VALUES (1, nextval('ids'), 'n' || currval('ids'))};
my $three_rows = q{INSERT INTO t VALUES (1, # + 1, 'a#'), (1, # + 2, 'b#'), (1, # + 3, 'c#')};

$session->sql(<<'SQL');
	PREPARE add(int, int, text) AS INSERT INTO t VALUES ($1, $2, $3) RETURNING k;
	PREPARE by_shard_key(int, int, text) AS UPDATE t SET k = $3 WHERE s = $1 AND id = $2 RETURNING k;
	PREPARE by_key(text, text) AS UPDATE t SET note = $2 WHERE k = $1 RETURNING note
SQL
takes(2, 'insert one row', $insert);
takes(2, 'insert with RETURNING', q{INSERT INTO t VALUES (1, # + 1, 'a#') RETURNING k}, 'a#');
takes(2, 'prepared insert', q{EXECUTE add(1, # + 1, 'a#')}, 'a#');
takes(2, 'insert into the partition', q{INSERT INTO t1 VALUES (1, # + 1, 'a#')});
takes(2, 'insert three rows', $three_rows);
takes(4, 'insert three rows with RETURNING', "$three_rows RETURNING k", "a#\nb#\nc#");
takes(2, 'update another column', q{UPDATE t SET note = 'x' WHERE s = 1 AND id = # RETURNING k}, 'k#');
takes(2, 'update no row', q{UPDATE t SET note = 'x' WHERE s = 1 AND id = -1 RETURNING k});
takes(2, 'update the key by shard key', q{UPDATE t SET k = 'a#' WHERE s = 1 AND id = # RETURNING k}, 'a#');
takes(2, 'update the key by key', q{UPDATE t SET k = 'a#' WHERE k = 'k#' RETURNING id}, '#');
takes(2, 'prepared update by shard key', q{EXECUTE by_shard_key(1, #, 'a#')}, 'a#');
takes(2, 'prepared update by key', q{EXECUTE by_key('k#', 'y')}, 'y');
takes(2, 'a generic plan that prunes as it starts',
	q{SET plan_cache_mode = force_generic_plan; EXECUTE by_shard_key(1, #, 'a#'); RESET plan_cache_mode}, 'a#');
takes(2, 'update the partition', q{UPDATE t1 SET k = 'a#' WHERE id = # RETURNING k}, 'a#');
takes(2, 'delete by key', q{DELETE FROM t WHERE k = 'k#' RETURNING id}, '#');
takes(2, 'delete by shard key', q{DELETE FROM t WHERE s = 1 AND id = # RETURNING k}, 'k#');
takes(6, 'five inserts in a transaction', join ';', 'BEGIN', ($insert) x 5, 'COMMIT');
takes(3, 'insert under a savepoint', "BEGIN; SAVEPOINT s; $insert; RELEASE s; COMMIT");
takes(2, 'insert in SERIALIZABLE', "BEGIN ISOLATION LEVEL SERIALIZABLE; $insert; COMMIT");

# postgres_fdw connects again if its first command finds the connection closed.
my $kill = q{SELECT count(pg_terminate_backend(pid, 20000)) FROM pg_stat_activity WHERE usename = 'app'};

$shard->sql($kill);
is($session->ask(q{INSERT INTO t VALUES (1, 11, 'doe') RETURNING id}), 11, 'an insert survives a closed connection');
$relays[0]->sever;
is($session->ask(q{UPDATE t SET k = 'eel' WHERE s = 1 AND id = 11 RETURNING id}), 11, 'and an update a severed one');
$session->sql("BEGIN; $insert");
$relays[0]->sever;
is($session->ask($insert), 'error 08006', 'but not in the middle of a transaction');
$session->sql('ROLLBACK');

# Each of these waits for a row on the shard.  A relay would wait with it.
$cluster->sql("ALTER SERVER shard1 OPTIONS (SET port '${\ $shard->port }')");
$cluster->wait_applied;

sub start_waiting
{
	my ($sql) = @_;

	$session->start($sql);
	$shard->wait_until(q{EXISTS (SELECT FROM pg_stat_activity WHERE usename = 'app' AND wait_event_type = 'Lock')});
	return;
}

my $pid = $session->sql('SELECT pg_backend_pid()');
my $update = q{UPDATE t SET n = n + 1 WHERE s = 1 AND id = 1 RETURNING n};
my $many_rows = join ',', map { "(1, $_, NULL, 0, repeat('x', 100000))" } 1, -50 .. -1;

$other->sql("BEGIN; $update");
$session->sql(q{BEGIN; INSERT INTO t VALUES (1, 12, 'fox'); SAVEPOINT s});
start_waiting($update);
$cluster->sql("SELECT pg_cancel_backend($pid)");
is($session->finish, 'error 57014', 'a write can be cancelled');
is($session->ask(q{ROLLBACK TO s; COMMIT; SELECT id FROM t WHERE k = 'fox'}), 12, 'which spares what came before');

start_waiting("INSERT INTO t VALUES $many_rows");
$cluster->sql("SELECT pg_cancel_backend($pid)");
is($session->finish, 'error 57014', 'also while the shard does not read the rest of the pipeline');
is($session->ask("BEGIN; SET LOCAL statement_timeout = 50; $update"), 'error 57014', 'it can time out');
$session->sql('ROLLBACK');

start_waiting($update);
$shard->sql("$kill AND wait_event_type = 'Lock'");
is($session->finish, 'error 08006', 'one that the shard has ended is not sent again');
$other->sql('ROLLBACK');

# What a write gives that has waited for another's change of the row.
sub after
{
	my ($change, $sql) = @_;

	$other->sql("DELETE FROM t WHERE k = 'gnu'; INSERT INTO t VALUES (1, 13, 'gnu', 0)");
	$other->sql("BEGIN; UPDATE t SET $change WHERE k = 'gnu'");
	start_waiting($sql);
	$other->sql('COMMIT');
	my $answer = $session->finish;
	$session->sql('ROLLBACK');
	return $answer;
}

my $by_key = q{UPDATE t SET n = n + 1 WHERE k = 'gnu' RETURNING n};
my $by_shard_key = q{UPDATE t SET n = n + 1 WHERE s = 1 AND id = 13 RETURNING n};

is(after('n = 10', $by_key), 11, 'a write by key follows a concurrent update');
is(after('n = 10', "BEGIN; SAVEPOINT s; $by_shard_key"), 11, 'and so does one by shard key');
is(after('n = 10', q{DELETE FROM t WHERE k = 'gnu' AND n = 0 RETURNING n}), '', 'it checks its conditions again');
is(after('s = 2', $by_shard_key), '', 'a row that has left the partition is not wanted by shard key');
is(after('s = 2', $by_key), 'error 40001', 'but is not missed by key');
is(after('s = 2', 'UPDATE t SET n = 1 WHERE id = 13'), 'error 40001', 'nor by any other condition');
is(after('n = 10', "BEGIN; $insert; $by_key"), 'error 40001', 'an earlier write keeps the snapshot');
is(after('n = 10', "BEGIN ISOLATION LEVEL REPEATABLE READ; $by_key"), 'error 40001', 'and so does the isolation level');

$cluster->wait_applied;
is($cluster->faults, '', 'verify finds nothing');

done_testing();
