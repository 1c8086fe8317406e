# An index server that is dead or frozen shows as such, holds up no other, and
# is waited for when it has just come back.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Stage;
use List::Util qw(any);
use Test::More;

# A wait for a frozen server would outlast the test.
my $stage = GlobalIndex::Stage->new(
	conf => "global_index.remote_timeout = '1h'",
	indexes => 'CREATE INDEX by_k ON t USING global (k) WITH (direct_writes = accept)');
my $ix = $stage->use_index_server;
my $other = $stage->add_server('other');

# As on a managed service
$other->sql(<<~'SQL');
	CREATE ROLE ordinary LOGIN;
	GRANT CREATE ON DATABASE postgres TO ordinary;
	REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC
	SQL
$stage->sql(<<~'SQL');
	DROP USER MAPPING IF EXISTS FOR CURRENT_USER SERVER other;
	CREATE USER MAPPING FOR CURRENT_USER SERVER other OPTIONS (user 'ordinary');
	CREATE UNIQUE INDEX by_n ON t USING global (n) WITH (direct_writes = accept, servers = 'other')
	SQL
$stage->wait_applied;

sub column_of
{
	my ($index, $column, $view) = @_;
	return sprintf q{(SELECT string_agg(DISTINCT (%s)::text, ',') FROM global_index.%s WHERE index_name = '%s')},
	  $column, $view // 'watermarks', $index;
}

subtest 'a dead server' => sub {
	$ix->crash;
	ok($stage->wait_until(column_of('by_k', 'state', 'indexes') . " = 'unavailable'"), 'shows for its index');
	is($stage->sql('SELECT ' . column_of('by_k', 'state')), 'unavailable', 'and for each partition');
	ok($stage->wait_until(column_of('by_k', 'last_error') . q{ ~ 'server "ix"'}), 'last_error names it');
	is($stage->sql('SELECT ' . column_of('by_n', 'state')), 'ready', 'another index stays ready');
	$ix->start;
	$stage->wait_applied;
	ok($stage->wait_until(column_of('by_k', 'last_error') . ' IS NULL'), 'all that ends when it is back');
};

# The patience has a limit, so a slow machine needs more tries.
subtest 'a server that has just come back' => sub {
	for my $case (
		[ q{SELECT count(*) FROM global_index.verify('by_k')}, qr/^0$/m, 'crash' ],
		[ q{INSERT INTO t VALUES (1, 9, 'bee', 99) ON CONFLICT DO NOTHING RETURNING id}, qr/^\z/, 'crash' ],
		[ q{INSERT INTO t VALUES (1, 9, 'bee') ON CONFLICT (k) DO UPDATE SET note = 'x' RETURNING id}, qr/^2$/, 'crash' ],
		[ q{SELECT count(*) FROM global_index.locate('by_k', 'bee')}, qr/^1$/, 'stop' ])
	{
		my ($sql, $answer, $end) = @$case;

		ok((any { $ix->$end; $ix->start; $stage->session->ask($sql) =~ $answer } 1, 2), "is waited for: $sql");
		$stage->wait_applied;
	}
};

subtest 'a frozen server' => sub {
	my $epoch = $stage->sql('SELECT ' . column_of('by_n', 'owner_epoch'));
	my $locker = $stage->session;

	# It is to freeze between two checks.  A janitor leaves when its table is locked.
	$locker->sql('BEGIN; LOCK ONLY t');
	$stage->on(0)->wait_until(q{NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type ~ 'janitor')});
	$ix->freeze;
	$locker->sql('COMMIT');
	$other->restart;
	ok($stage->session->ask_until(q{SELECT count(*) FROM global_index.verify('by_n')}, 0),
		'does not keep another from being checked');
	is($stage->sql('SELECT ' . column_of('by_n', 'owner_epoch')), $epoch,
		'whose clean restart needs no repair, and no pg_control_system()');
	$other->crash;
	$other->start;
	ok($stage->wait_until(column_of('by_n', "owner_epoch > $epoch AND state = 'ready'") . " = 'true'"),
		'nor from being repaired');
	$ix->thaw;
	$stage->wait_applied;
	is($stage->faults, '', 'the indexes are whole');
};

done_testing();
