# PgBouncer in transaction mode, in front of the shards, of an index server and of
# the coordinator.  Consecutive transactions of one client get different server
# connections, so nothing may rely on the state of a session, or leave any behind.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Application;
use GlobalIndex::Cluster;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;

GlobalIndex::Application::require_driver();
my ($program) = grep { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
plan skip_all => 'pgbouncer is not installed' unless $program;

my $cluster = GlobalIndex::Cluster->new(shards => 0);
my $coordinator = $cluster->coordinator;
my $port = PostgreSQL::Test::Cluster::get_free_port();
my $pool_size = 8;
my $folder = PostgreSQL::Test::Utils::tempdir;

GlobalIndex::Application::install($cluster, $port);
append_to_file("$folder/users", qq{"$_" "${\ GlobalIndex::Application::password($_)}"\n}) for qw(owner app);
append_to_file("$folder/pgbouncer.ini", <<~"INI");
	[databases]
	* = host=127.0.0.1 port=${\ $coordinator->port}
	[pgbouncer]
	listen_addr = 127.0.0.1
	listen_port = $port
	unix_socket_dir =
	auth_type = scram-sha-256
	auth_file = $folder/users
	pool_mode = transaction
	server_round_robin = 1
	default_pool_size = $pool_size
	INI
my $pooler = IPC::Run::start([ $program, "$folder/pgbouncer.ini" ]);
END { local $? = 0; $pooler->kill_kill if $pooler }
$cluster->wait_until(sprintf q{SELECT dblink_connect('host=127.0.0.1 port=%d dbname=postgres user=app password=''%s''') = 'OK'},
	$port, GlobalIndex::Application::password('app'));

my ($owner, @clients) = map { GlobalIndex::Application::connect_as($_, $port) } qw(owner app app app);
$_->{pg_server_prepare} = 0 for $owner, @clients;

sub run
{
	my ($n, @statement) = @_;
	return GlobalIndex::Application::outcome($clients[ $n % @clients ], @statement);
}

# Transactions that overlap make each pool open several server connections.
$_->begin_work for @clients;
run($_, 'SELECT count(*) FROM account') for 0 .. $#clients;
$_->commit for @clients;

my $insert = 'INSERT INTO account VALUES (?, ?, ?, NULL, ?)';
run($_, $insert, 1 + $_ % 2, $_, "user$_", "2024-03-$_") for 1 .. 10;
$owner->do('CREATE UNIQUE INDEX account_email ON account USING global (email) WITH (direct_writes = accept)');
$owner->do("CREATE INDEX account_joined ON account USING global (joined) WITH (mode = 'async')");
run($_, $insert, 1 + $_ % 2, $_, "user$_", "2024-03-$_") for 11 .. 20;
$cluster->wait_applied;

my $lookup = 'SELECT * FROM account WHERE email = ?';
my @rows = map { sprintf '%d|%d|user%2$d||2024-03-%2$02d', 1 + $_ % 2, $_ } 1 .. 20;
my $skipped = "SELECT partitions_skipped FROM global_index.indexes WHERE index_name = 'account_email'";
my $before = $cluster->sql($skipped);

is_deeply([ map { run($_, $lookup, "user$_") } 1 .. 20 ], \@rows, 'lookups find their rows');
is($cluster->sql($skipped) - $before, 20, 'and each skips the other shard');

# New server connections have none of the statements that the old ones had.
$cluster->sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
			   WHERE usename = 'app' AND datname LIKE 'regress_shard%'");
is_deeply([ map { run($_, $lookup, "user$_") } 1 .. 20 ], \@rows, 'also after the pool has reconnected');

is(run(0, $insert, 1, 21, 'user1', undef), 'error 23505', 'a duplicate on another shard is refused');
is(run(1, 'UPDATE account SET email = ? WHERE email = ?', 'moved', 'user1'), 'changed 1', 'a key is changed');
is(run(2, $insert, 1, 21, 'user1', '2025-01-01'), 'changed 1', 'and is free again');

# COMMIT PREPARED is likely to reach another session than PREPARE TRANSACTION did.
for my $id (31 .. 34)
{
	$clients[0]->begin_work;
	run(0, 'SET LOCAL global_index.atomic_commit = required');
	run(0, $insert, $_, $id, "pair$id-$_", undef) for 1, 2;
	$clients[0]->commit;
}
is(run(1, 'SELECT count(*) FROM account WHERE id BETWEEN 31 AND 34'), 8, 'two shards commit in two phases');
is($cluster->sql('SELECT count(*) FROM pg_prepared_xacts'), 0, 'and nothing stays prepared');

$clients[0]->begin_work;
run(0, 'SAVEPOINT s');
is(run(0, $insert, 1, 35, 'user2', undef), 'error 23505', 'a write fails under a savepoint');
run(0, 'ROLLBACK TO s');
is(run(0, "$insert RETURNING id", 1, 35, 'again', undef), 35, 'and the transaction goes on');
$clients[0]->commit;

# A token carries "my own writes" from one session to another.
is(run(0, "SELECT global_index.wait_for('account_joined', ?, '60s')", run(2, 'SELECT global_index.token()')),
	'1', 'another session waits for a token');
is(run(0, 'SELECT id FROM account WHERE joined = ?', '2025-01-01'), '21', 'and then sees the write');

$cluster->sql(q{SELECT on_shard('shard1', $$INSERT INTO account VALUES (1, 22, 'direct')$$)});
$cluster->wait_applied;
is(run(0, $lookup, 'direct'), '1|22|direct||', 'the worker follows a shard through the pooler');

# Runs a statement in each session of a pool, and returns the values that it gave.
sub in_pool
{
	my ($shard, $role, $sql) = @_;
	my @handles = map {
		DBI->connect("dbi:Pg:dbname=regress_shard_$shard;host=127.0.0.1;port=$port",
			$role, GlobalIndex::Application::password($role), { RaiseError => 1, AutoCommit => 0 })
	} 1 .. $pool_size;
	my %values = map { $_ => 1 } map { @{ $_->selectcol_arrayref($sql) } } @handles;

	$_->commit for @handles;
	$_->disconnect for @handles;
	return join ' ', sort keys %values;
}

# An index server that is a shard too
$owner->do("CREATE UNIQUE INDEX account_phone ON account USING global (phone) WITH (servers = 'shard2')");
my $set_phone = 'UPDATE account SET phone = ? WHERE id = ?';
is_deeply([ map { run($_, $set_phone, "555-$_", $_) } 1 .. 10 ], [ ('changed 1') x 10 ], 'entries go to an index server');
is(run(0, $set_phone, '555-1', 2), 'error 23505', 'which refuses a duplicate');
is(run(0, 'SELECT id FROM account WHERE phone = ?', '555-7'), '7', 'and answers a lookup');

# The settings that are excepted are postgres_fdw's and the pooler's.
my $left_behind = <<~'SQL';
	SELECT name || '=' || setting FROM pg_settings
	WHERE source = 'session' AND name !~ '^transaction_(isolation|read_only|deferrable)$'
	  AND name NOT IN ('search_path', 'TimeZone', 'DateStyle', 'IntervalStyle', 'extra_float_digits',
					   'application_name', 'client_encoding')
	UNION ALL SELECT name FROM pg_prepared_statements
	UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
	UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
	SQL
for my $shard (qw(shard1 shard2))
{
	is(in_pool($shard, $_, $left_behind), '', "other clients of $shard as $_ inherit nothing") for qw(owner app);
}

# What other clients leave behind must not reach us either.
$cluster->sql("SELECT on_shard('$_', 'ALTER TABLE account ADD score float8')") for qw(shard1 shard2);
$owner->do('ALTER TABLE account ADD score float8');
$owner->do('UPDATE account SET score = id / 7.0');
in_pool($_, 'owner', <<~'SQL') for qw(shard1 shard2);
	SELECT set_config('extra_float_digits', '-10', false), set_config('default_transaction_isolation', 'serializable', false)
	SQL
$owner->do('CREATE INDEX by_score ON account USING global (score)');
$owner->begin_work;
$owner->do("UPDATE account SET joined = '2025-02-02' WHERE id IN (3, 4)");
$owner->do("CREATE INDEX by_score_there ON account USING global (score) WITH (servers = 'shard2')");
$owner->commit;
$cluster->wait_applied;
is(run(0, "SELECT id FROM global_index.lookup(NULL::account, '$_', (3 / 7.0)::float8)"),
	3, "$_ was built from exact values")
  for qw(by_score by_score_there);

is($cluster->faults, '', 'verify finds nothing');
is($cluster->sql('SELECT last_error FROM global_index.watermarks WHERE last_error IS NOT NULL'),
	'', 'and the worker has met no error');

done_testing();
