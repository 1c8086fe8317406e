# Which of a coordinator's copies owns the shards, as they start, stop and write.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use List::Util qw(any);
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 3);
my $production = $cluster->coordinator;
my $next_id = 100;
my $index_server = $cluster->add_server('ix');

$cluster->make_t('foreign');
$cluster->sql(<<~'SQL');
	CREATE UNIQUE INDEX g ON t USING global (k);
	CREATE UNIQUE INDEX apart ON t USING global (id) WITH (servers = 'ix')
	SQL
$cluster->wait_applied;

sub copy_of
{
	my ($original, $name) = @_;
	my $copy = GlobalIndex::Node->new($name);

	$original->backup($name);
	$copy->init_from_backup($original, $name);
	return $copy;
}

sub standby_of
{
	my ($primary, $name) = @_;
	my $standby = copy_of($primary, $name);

	$standby->enable_streaming($primary);
	$standby->start;
	return $standby;
}

sub on_captures
{
	my ($template, @shards) = @_;

	return join ',', map { $_->sql(<<~"SQL") } @shards ? @shards : $cluster->shards;
		SELECT format(\$\$$template\$\$, nspname) FROM pg_namespace WHERE nspname ~ '^global_index_shard_.{16}\$' \\gexec
		SQL
}

# Spares the wait for a lease that nobody renews.
sub lapse_leases
{
	my @which = @_;
	return on_captures(q{SELECT setval('%s.lease', 1)}, @which);
}

sub owners
{
	return on_captures(q{SELECT obj_description('%s.state'::regclass)::jsonb->>'owner'});
}

sub insert
{
	my ($node, $key, $shard) = @_;
	return $node->outcome(sprintf "INSERT INTO t VALUES (%d, %d, '%s')", $shard // 1, $next_id++, $key);
}

sub await_state
{
	my ($node, $state) = @_;
	return $node->wait_until("SELECT bool_and(state = '$state') FROM global_index.watermarks");
}

sub await_log
{
	my ($node, $pattern, $offset) = @_;
	return $node->wait_for_log($pattern, $offset // 0);
}

sub owns_ok
{
	my ($node, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	await_state($node, 'ready');
	$cluster->set_coordinator($node);
	$cluster->wait_applied;
	return is($cluster->faults . $cluster->contacted(q{SELECT * FROM t WHERE k = 'nobody'}), '{}', $name);
}

sub epochs
{
	my ($node) = @_;
	return $node->sql('SELECT sum(owner_epoch) FROM global_index.watermarks');
}

subtest 'a copy that is told to stay passive' => sub {
	my $copy = copy_of($production, 'passive');
	my $owners = owners();

	$production->stop;
	$copy->configure('global_index.passive = on')->start;
	await_state($copy, 'passive');
	is($copy->sql(q{SELECT id FROM t WHERE k = 'bee'}), 2, 'reads');
	is(insert($copy, 'dog'), 'error 55000', 'does not write');
	is($copy->outcome(q{SELECT global_index.take_over('g')}), 'error 55000', 'or take over');
	$copy->sql('CREATE INDEX h ON t USING global (n); DROP INDEX g');
	$copy->restart;
	is(owners(), $owners, 'and leaves the shards as they were');
	$copy->stop;
	$production->start;
	owns_ok($production, 'production carries on');
};

subtest 'the owner has the table locked' => sub {
	my $session = GlobalIndex::Session->new($production);
	my $shard = $cluster->shard(1);
	my $lease = $shard->sql(q{SELECT oid::regclass FROM pg_class WHERE relname = 'lease'});

	# The first renewal could be that of a poll which was under way.
	$session->sql('BEGIN; LOCK t');
	for (1, 2)
	{
		lapse_leases($shard);
		ok($shard->wait_until("SELECT last_value > 1 FROM $lease"), 'and goes on renewing its leases');
	}
	$session->quit;
};

my $copy = copy_of($production, 'copy');

subtest 'a copy that starts while production is down' => sub {
	$production->stop;
	$copy->start;
	owns_ok($copy, 'takes the shards');
	$production->start;
	owns_ok($production, 'and gives them back');
	is($copy->sql(q{SELECT count(*) FROM global_index.watermarks WHERE state = 'ready'}), 0, 'having ceased to trust them');
	is(insert($production, 'dog'), '', 'production writes');
	is(insert($copy, 'eel'), 'error 55000', 'the copy does not');
};

subtest 'a lease is not lost for good' => sub {
	$copy->wait_until(q{SELECT bool_and(state = 'p') FROM global_index.member});
	$production->sql(q{UPDATE t SET k = 'dove' WHERE k = 'dog'});
	$cluster->wait_applied;
	$production->crash;
	lapse_leases();
	owns_ok($copy, 'a passive copy takes over when it lapses');
	is(insert($copy, 'dove', 2), 'error 23505', 'and knows the keys that it had missed');
	is(insert($copy, 'eel', 2), '', 'and writes');

	my $offset = -s $production->logfile;

	$production->start;
	await_log($production, qr/now passive/, $offset);
	is(insert($copy, 'fox'), '', 'after which it does not give way');
	$copy->stop;
	lapse_leases();
	owns_ok($production, 'but fences nobody');
	is(insert($production, 'eel', 3), 'error 23505', 'and what it wrote is known');
};

my $second = standby_of($production, 'second');

# A shutdown does not wait long for a shard, so a slow one can keep its lease.
sub shutdown_releases
{
	my ($is_running) = @_;

	$production->start if !$is_running;
	$cluster->wait_applied;
	$production->wait_for_catchup($second);
	$production->stop;
	$_->wait_until(q{NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'global_index worker')})
	  for $cluster->shards;
	return on_captures('SELECT last_value < 0 FROM %s.lease') eq 't,t,t';
}

subtest 'a switchover' => sub {
	my $epochs = epochs($production);

	ok((any { shutdown_releases($_ == 1) } 1 .. 5), 'a shutdown gives the leases up');

	# Leases that were given up in the future can never lapse.
	on_captures(q{SELECT setval('%1$s.lease', 2 * last_value) FROM %1$s.lease});
	$index_server->sql(<<~'SQL');
		SELECT format($$UPDATE %s SET renewed = 'infinity'$$, oid::regclass) FROM pg_class WHERE relname ~ '^seal_' \gexec
		SQL
	$second->promote;
	owns_ok($second, 'and the standby need not wait for them');
	$index_server->wait_until(
		$index_server->sql(q{SELECT format('SELECT isfinite(renewed) FROM %s', oid::regclass) FROM pg_class WHERE relname ~ '^seal_'}));
	pass('nor for the index server');
	is(epochs($second), $epochs, 'or reconcile anything');

	$second->stop;
	$production->start;
	owns_ok($production, 'until it has written, the old primary can return');
	$production->stop;
	$second->start;
	owns_ok($second, 'and so can the new one');

	is(insert($second, 'gnu'), '', 'which then writes');
	$second->crash;
	lapse_leases();

	my $offset = -s $production->logfile;

	$production->start;
	await_log($production, qr/Another coordinator owns its shard/, $offset);
	await_state($production, 'passive');
	is(insert($production, 'hen', 2), 'error 55000', 'and so fences the old one, on all shards');
	$second->start;
	owns_ok($second, 'which is no longer in the way');
	$production->stop;
};

my $third = standby_of($second, 'third');

subtest 'a standby is promoted before its primary stops' => sub {
	$third->promote;
	$third->wait_until(q{SELECT bool_and(state = 'p') FROM global_index.member});
	is(insert($second, 'hen'), '', 'the primary goes on writing');

	$second->crash;
	$cluster->shard(3)->stop;
	lapse_leases($cluster->shard(1), $cluster->shard(2));
	$third->wait_until(q{SELECT count(*) = 4 FROM global_index.watermarks WHERE state = 'ready'});
	pass('the standby takes the shards that it can reach');
	$cluster->shard(3)->start;
	owns_ok($third, 'and the last when that returns');
	is(insert($third, 'hen', 3), 'error 23505', 'with all keys');
};

subtest 'two copies share the table' => sub {
	my $twin = copy_of($third, 'twin');

	$third->stop;
	$cluster->shard(1)->stop;
	$twin->start;
	$twin->wait_until(q{SELECT count(*) = 4 FROM global_index.watermarks WHERE state = 'ready'});

	# A write keeps the twin from giving way for the other reason.
	$twin->sql(q{UPDATE t SET n = n + 1 WHERE s = 2});
	$cluster->shard($_)->wait_until(q{SELECT obj_description(oid)::jsonb #> '{tenure,lenders}' = '[]' FROM pg_class WHERE relname = 'state'})
	  for 2, 3;
	$twin->freeze;
	$cluster->shard(1)->start;
	on_captures(q{SELECT setval('%1$s.lease', 2 * abs(last_value)) FROM %1$s.lease});
	$third->start;
	$third->wait_until(q{SELECT count(*) = 2 FROM global_index.watermarks WHERE state = 'ready'});
	$twin->thaw;
	await_log($twin, qr/gives up the shards of table "t"/);
	owns_ok($third, 'the one with the first partition gets it all');
	$twin->stop;
};

subtest 'take_over while a shard is down' => sub {
	$production->start;
	$cluster->shard(2)->stop;

	my (undef, undef, $warning) = $production->psql('postgres', q{SELECT global_index.take_over('g')});

	like($warning, qr/WARNING:  could not reach the shard of partition "t2"/, 'warns');
	$production->wait_until(q{SELECT count(*) = 4 FROM global_index.watermarks WHERE state = 'ready'});
	await_state($third, 'passive');
	pass('takes the others, and fences their owner');
	$cluster->shard(2)->start;
	owns_ok($production, 'and is finished in the background');
	is(insert($production, 'ibis', 2), '', 'so writes go on');
	$third->stop;
};

subtest 'a second, independent coordinator' => sub {
	my $shard = $cluster->shard(1);
	my $write = q{INSERT INTO u VALUES (1, 900, 'jay')};
	my $error;

	$production->sql('CREATE DATABASE other');
	$production->safe_psql(other => sprintf <<~'SQL', $shard->host, $shard->port);
		CREATE EXTENSION global_index;
		CREATE EXTENSION postgres_fdw;
		CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%s', dbname 'postgres');
		CREATE USER MAPPING FOR CURRENT_USER SERVER s;
		CREATE TABLE u (s int, id int, k text) PARTITION BY LIST (s);
		CREATE FOREIGN TABLE u1 PARTITION OF u FOR VALUES IN (1) SERVER s OPTIONS (table_name 't')
		SQL
	(undef, undef, $error) = $production->psql(other => $write);
	like($error, qr/can be changed only through its coordinator/, 'is told why it cannot write');
	$production->safe_psql(other => 'CREATE UNIQUE INDEX ON u USING global (k)');
	(undef, undef, $error) = $production->psql(other => $write);
	like($error, qr/Only one coordinator can write/, 'also with an index of its own');
	owns_ok($production, 'and does no harm');
};

subtest 'take_over overtakes the answer to a poll' => sub {
	my $heir = copy_of($production, 'heir');
	my $point = q{hashtext('before_suspension')};

	$heir->configure("global_index.test_points = 'before_suspension:wait'")->start;
	await_state($heir, 'passive');
	my $session = GlobalIndex::Session->new($heir, "SELECT pg_advisory_lock($point)");

	$session->wait_until("EXISTS (SELECT FROM pg_locks WHERE objid = ${point}::oid AND NOT granted)");
	$session->sql(q{SELECT global_index.take_over('g')});
	$session->quit;
	owns_ok($heir, 'which does not leave its partition passive');
};

done_testing();
