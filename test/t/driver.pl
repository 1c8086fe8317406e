# An application's day through a driver that prepares its statements and leaves
# the types of parameters to the server, with no superuser involved.
use strict;
use warnings FATAL => 'all';
use utf8;

use GlobalIndex::Application;
use GlobalIndex::Cluster;
use Test::More;

GlobalIndex::Application::require_driver();

my $cluster = GlobalIndex::Cluster->new(shards => 0);
GlobalIndex::Application::install($cluster);
my ($owner, $app) = map { GlobalIndex::Application::connect_as($_, $cluster->coordinator->port) } qw(owner app);

my $insert = 'INSERT INTO account VALUES (?, ?, ?, ?, ?)';
my $log_in = 'SELECT id, joined FROM account WHERE lower(email) = lower(?)';

sub run
{
	my (@statement) = @_;
	return GlobalIndex::Application::outcome($app, @statement);
}

sub contacted
{
	my (@statement) = @_;
	$app->do('SELECT mark()');
	run(@statement);
	return scalar $app->selectrow_array('SELECT contacted()::text');
}

# The statements are prepared, and have run, before the indexes exist.
run($insert, 1 + $_ % 2, $_, "User$_\@example.org", $_ % 3 ? undef : "555-$_", '2024-01-' . (1 + $_ % 28))
  for 1 .. 200;
is(contacted($log_in, 'user7@example.org'), '{shard1,shard2}', 'without an index a lookup asks every shard');

$owner->do($_)
  for 'CREATE UNIQUE INDEX account_email ON account USING global (lower(email))',
  'CREATE UNIQUE INDEX account_phone ON account USING global (phone)',
  "CREATE INDEX account_joined ON account USING global (joined) WITH (mode = 'async')";
$cluster->wait_applied;

for my $mode (qw(auto force_custom_plan force_generic_plan))
{
	$app->do("SET plan_cache_mode = $mode");
	is_deeply(
		[ map { run($log_in, "USER$_\@example.org") } 1 .. 9 ],
		[ map { "$_|2024-01-" . sprintf '%02d', 1 + $_ } 1 .. 9 ],
		"$mode: each lookup finds its row");
	is_deeply(
		[ map { contacted($log_in, $_) } 'user7@example.org', 'user8@example.org', 'nobody', undef ],
		[qw({shard2} {shard1} {} {})], "$mode: and asks only that row's shard");
}
$app->do('RESET plan_cache_mode');

is(run($insert, 1, 201, 'user7@EXAMPLE.org', undef, undef), 'error 23505', 'a duplicate is refused');
like($app->errstr, qr/unique constraint "account_email"/, 'in the name of the index');
is(run("$insert ON CONFLICT DO NOTHING", 1, 201, 'user7@EXAMPLE.org', undef, undef), 'changed 0', 'or skipped');

my $odd = qq{o'brien "\\ é 漢 ?\@example.org};
is(run('UPDATE account SET email = ? WHERE lower(email) = ?', $odd, 'user7@example.org'),
	'changed 1', 'a row is changed by its key');
is(run($log_in, $odd), '7|2024-01-08', 'and found by the new key at once');
is(run($log_in, 'user7@example.org'), '', 'but not by the old one');

is(run('SELECT id FROM account WHERE phone = ANY (?) ORDER BY id', [ '555-3', undef, '555-6', '555-7' ]),
	'3 6', 'an array is a parameter');
is(run('SELECT id FROM account WHERE joined >= ? AND joined < ? ORDER BY joined, region, id LIMIT ? OFFSET ?',
		'2024-01-03', '2024-01-10', 3, 7), '198 3 31', 'so are the bounds of a page');
is(run("SELECT id FROM global_index.lookup(NULL::account, 'account_phone', ?)", '555-9'),
	'9', 'and the key of lookup()');
is(GlobalIndex::Application::outcome($owner,
		"SELECT partition_name FROM global_index.locate('account_phone', ?)", '555-9'),
	'account2', 'and of locate()');

$app->begin_work;
run($insert, 1, 202, 'new@example.org', undef, '2025-01-01');
is(run($log_in, 'new@example.org'), '202|2025-01-01', 'a transaction finds its own row');
$app->pg_savepoint('attempt');
is(run($insert, 2, 203, 'new@example.org', undef, undef), 'error 23505', 'and conflicts with it');
$app->pg_rollback_to('attempt');
$app->rollback;
is(run($insert, 2, 203, 'new@example.org', undef, '2025-01-02'), 'changed 1', 'a rollback frees the key');
is(run('SELECT id FROM account WHERE joined > ?', '2024-12-31'), '203', 'an async index shows own writes');

$app->do('COPY account (region, id, email) FROM STDIN');
$app->pg_putcopydata("1\t204\tcopied\@example.org\n");
$app->pg_putcopyend;
is(run($log_in, 'copied@example.org'), '204|', 'a row from COPY is found');

is(run("SELECT * FROM global_index.verify('account_email')"), 'error 42501', 'verify is for the owner');
$cluster->wait_applied;
is(GlobalIndex::Application::outcome($owner, 'SELECT * FROM global_index.verify(?)', $_), '', "$_ is sound")
  for qw(account_email account_phone account_joined);

$owner->do('DROP INDEX account_email');
is(run($log_in, $odd), '7|2024-01-08', 'a prepared statement outlives the index');

done_testing();
