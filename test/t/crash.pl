# Clients fight over a few hundred unique keys while servers are killed, frozen
# and restarted.  No answer may be wrong, no duplicate may ever be committed,
# and afterwards the indexes must be whole with no manual step.
#
# GLOBAL_INDEX_SEED chooses the faults and the statements, though not their
# timing.  GLOBAL_INDEX_FAULTS is the number of faults: half of them with the
# entries on the coordinator, and half with the entries on index servers.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Load;
use GlobalIndex::Session;
use List::Util qw(shuffle sum0);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);

my $seed = $ENV{GLOBAL_INDEX_SEED} // 1;
my $faults = $ENV{GLOBAL_INDEX_FAULTS} // 14;
my $cluster = GlobalIndex::Cluster->new(
	conf => "global_index.claim_timeout = '1s'\ndeadlock_timeout = '100ms'",
	shard_conf => "deadlock_timeout = '100ms'");
my $coordinator = $cluster->coordinator;
my $index_server = $cluster->add_server('ix');
my $admin = GlobalIndex::Session->new($coordinator);
my @others;

# Each shard keeps its own history of who held which key, as of the commits.
# It also delays some commits, and refuses some, which leaves others half done.
my $history = <<~'SQL';
	CREATE TABLE x.history (at timestamptz, k text, id int, change int);
	CREATE FUNCTION x.at_commit(was jsonb, becomes jsonb) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		IF random() < 0.05 THEN
			PERFORM pg_sleep(random() * 0.05);
		END IF;
		IF random() < 0.02 THEN
			RAISE 'this commit is refused';
		END IF;
		INSERT INTO x.history
		SELECT clock_timestamp(), *
		FROM (VALUES (was->>'k', (was->'id')::int, -1), (becomes->>'k', (becomes->'id')::int, 1)) AS change(k)
		WHERE k LIKE 'key%' AND was->>'k' IS DISTINCT FROM becomes->>'k';
	END $$;
	SQL
$history .= GlobalIndex::Cluster::at_commit_sql('x.at_commit');

sub any_other
{
	return $others[ rand @others ];
}

sub crash
{
	my ($node) = @_;
	$node->crash;
	sleep rand 0.2;
	return $node->start;
}

sub freeze
{
	my ($node) = @_;
	$node->freeze;
	sleep 0.1 + rand 0.4;
	return $node->thaw;
}

sub terminate
{
	my ($node, $which) = @_;

	for (1 .. 5)
	{
		$node->sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity
					WHERE pid <> pg_backend_pid() AND $which");
		sleep rand 0.05;
	}
	return;
}

# The postmaster answers this by restarting all of its processes.
sub kill_process
{
	my $offset = -s $coordinator->logfile;

	kill 'KILL', $coordinator->sql('SELECT pid FROM pg_stat_activity
		WHERE backend_type = $$checkpointer$$');
	$coordinator->wait_for_log(qr/ready to accept connections/, $offset);
	return;
}

my %faults = (
	'crash the coordinator' => sub { crash($coordinator) },
	'crash another server' => sub { crash(any_other()) },
	'kill a process of the coordinator' => \&kill_process,
	'freeze a server' => sub { freeze(rand() < 0.25 ? $coordinator : any_other()) },
	'restart a server' => sub { (rand() < 0.25 ? $coordinator : any_other())->restart },
	'cut connections' =>
	  sub { terminate(any_other(), "backend_type = 'client backend' AND random() < 0.4") },
	'terminate sessions and workers' => sub {
		terminate($coordinator,
			"(backend_type = 'client backend' OR backend_type LIKE 'global_index%')
			 AND random() < 0.4");
	});

# Both hot keys and unique ones move between index partitions.
sub split_keys
{
	for ([ by_n => '[-1]' ], [ by_k => sprintf '["key%d"]', rand 200 ])
	{
		my $answer = $admin->ask(sprintf "SELECT global_index.split_key('%s', '%s', %d)", @$_, 1 + rand 4);
		note "split_key: $answer" if $answer =~ /^error/;
		return if $answer =~ /^error/;
	}
	return 1;
}

sub wait_ready
{
	return $admin->wait_until(
		"NOT EXISTS (SELECT FROM global_index.watermarks WHERE state <> 'ready')");
}

# The keys that two rows held at once, by the shards' histories.
sub duplicates
{
	my (%holders, @duplicates);
	my @events = map { [ split /\|/ ] } map { split /\n/ }
	  map { $_->sql('SELECT extract(epoch FROM at), k, id, change FROM x.history') } $cluster->shards;

	for (sort { $a->[0] <=> $b->[0] || $a->[3] <=> $b->[3] } @events)
	{
		my ($at, $key, $id, $change) = @$_;
		push @duplicates, "$key, for row $id at $at" if ($holders{$key} += $change) > 1;
	}
	return (scalar @events, @duplicates);
}

sub check_outcome
{
	my ($name, $report) = @_;
	my ($changes, @duplicates) = duplicates();
	my %rows = map { split /\|/ } map { split /\n/ }
	  map { $_->sql('SELECT id, k FROM t') } $cluster->shards;
	my $checked = sum0 @{ $report->{checked} };

	is(join("\n", @{ $report->{wrong} }), '', "$name: no client got a wrong answer");
	is(join("\n", @duplicates), '', "$name: no duplicate was ever committed");
	is_deeply([ grep { my ($id, $key) = split /\|/; ($rows{$id} // '') ne $key } @{ $report->{live} } ],
		[], "$name: every acknowledged row is there");
	is_deeply([ grep { exists $rows{$_} } @{ $report->{deleted} } ], [], "$name: no deleted row is");
	ok($changes && $checked, "$name: the clients got work done");

	$cluster->wait_applied;
	is($cluster->faults, '', "$name: verify finds nothing");
	return "$changes changes of keys committed, $checked answers checked";
}

sub run
{
	my ($name, $count, $options) = @_;
	my (@bag, $splits);

	$cluster->make_t('foreign');
	$cluster->sql(GlobalIndex::Load::rows_sql());
	$cluster->sql(<<~"SQL");
		CREATE UNIQUE INDEX by_k ON t USING global (k) INCLUDE (n) WITH ($options);
		CREATE INDEX by_n ON t USING global (n, k) WITH ($options, hash_columns = 'n');
		CREATE INDEX by_id ON t USING global (id) INCLUDE (k) WITH ($options, mode = 'async');
		SQL
	$_->sql($history) for $cluster->shards;
	wait_ready();

	my $load = GlobalIndex::Load->start($cluster, $seed);
	for my $number (1 .. $count)
	{
		# Mostly let trust come back, for only then can an answer be wrong.
		wait_ready() if rand() < 0.7;
		$splits++ if split_keys();
		sleep 0.1 + rand 0.3;

		@bag = shuffle sort keys %faults if !@bag;
		note sprintf '%.3f fault %d: %s', time, $number, $bag[-1];
		$faults{ pop @bag }->();
	}

	wait_ready();
	ok(eval { $admin->wait_until('SELECT bool_and(partitions_skipped > 0) FROM global_index.indexes') },
		"$name: reads rely on every index again");
	ok($splits, "$name: keys were split");
	diag "$name: seed $seed, $count faults, " . check_outcome($name, $load->stop);
	return;
}

srand $seed;
@others = $cluster->shards;
run('entries on the coordinator', $faults - int($faults / 2), 'index_partitions = 4');
push @others, $index_server;
run('entries on index servers', int($faults / 2), "index_partitions = 4, servers = 'ix, shard1'");

unlike(slurp_file($coordinator->logfile), qr/terminated by signal (?!9\b)|TRAP:|PANIC:/,
	'the coordinator never crashed by itself');

done_testing();
