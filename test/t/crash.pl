# Clients fight over a few hundred unique keys while servers are killed, frozen,
# restarted and replaced by their standbys.  No answer may be wrong, on the
# coordinator or on its standby, no duplicate may ever be committed, and
# afterwards the indexes must be whole with no manual step.  Where the shards
# allow prepared transactions, no transaction may commit in part, and no child
# may be an orphan.
#
# GLOBAL_INDEX_SEED chooses the faults and the statements, though not their
# timing.  GLOBAL_INDEX_FAULTS is the number of faults.  They are spread over
# four runs: with the entries on the coordinator and on index servers, each with
# and without prepared transactions.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Load;
use GlobalIndex::Pair;
use GlobalIndex::Session;
use List::Util qw(shuffle sum0);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);

my $seed = $ENV{GLOBAL_INDEX_SEED} // 1;
my $faults = $ENV{GLOBAL_INDEX_FAULTS} // 11;
my $cluster = GlobalIndex::Cluster->new(
	conf => "global_index.claim_timeout = '1s'\ndeadlock_timeout = '100ms'",
	shard_conf => "deadlock_timeout = '100ms'");
my $index_server = $cluster->add_server('ix');

# A crash empties the log of a shard that allows logical decoding, as shard 1 does.
$cluster->shard($_)->configure('wal_level = replica')->restart for 2, 3;
my @paired = map { $cluster->set_server("shard$_", GlobalIndex::Pair->new($cluster->shard($_))) } 1, 2;
my $coordinator = $cluster->set_coordinator(GlobalIndex::Pair->new($cluster->coordinator));
my $admin = GlobalIndex::Session->new($coordinator);
my (@others, @bag, %seconds);

# Each shard keeps its own history of who held which key, as of the commits,
# and of which move between shards that was a part.  It also delays some commits,
# and refuses some, which can leave others half done.
my $history = <<~'SQL';
	CREATE TABLE x.history (at timestamptz, k text, id int, change int, move int);
	CREATE FUNCTION x.at_commit(was jsonb, becomes jsonb) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		IF random() < 0.05 THEN
			PERFORM pg_sleep(random() * 0.05);
		END IF;
		IF random() < 0.02 THEN
			RAISE 'this commit is refused';
		END IF;
		INSERT INTO x.history
		SELECT clock_timestamp(), *, nullif(becomes->>'n', coalesce(was->>'n', '0'))::int
		FROM (VALUES (was->>'k', (was->'id')::int, -1), (becomes->>'k', (becomes->'id')::int, 1)) AS change(k)
		WHERE k LIKE 'key%' AND was->>'k' IS DISTINCT FROM becomes->>'k';
	END $$;
	SQL
$history .= GlobalIndex::Cluster::at_commit_sql('x.at_commit');

sub any_other
{
	return $others[ rand @others ];
}

sub any_end
{
	return rand() < 0.5 ? 'crash' : 'stop';
}

sub crash
{
	my ($node) = @_;
	$node->crash;
	sleep rand 0.1;
	return $node->start;
}

sub freeze
{
	my ($node) = @_;
	$node->freeze;
	sleep 0.05 + rand 0.3;
	return $node->thaw;
}

sub terminate
{
	my ($node, $which) = @_;
	my $volley = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND $which;
				  SELECT pg_sleep(random() * 0.05);";

	return $node->sql($volley x 3);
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

# A shard that lives on beside its promoted standby may only crash: a shutdown
# would end its waits for that standby, and show commits that are about to be lost.
my %promotions = (
	'stop the coordinator, and promote' => sub { $coordinator->fail_over(any_end(), 'promote') },
	'promote, and stop the coordinator' => sub { $coordinator->fail_over('promote', any_end()) },
	'stop a shard, and promote' => sub { $paired[ rand @paired ]->fail_over(any_end(), 'promote') },
	'promote, and crash a shard' => sub { $paired[ rand @paired ]->fail_over('promote', 'crash') });

# Each fault comes once at first.  Later the promotions, which are slow, are rarer.
sub next_fault
{
	@bag = shuffle sort +(keys %faults) x (%seconds ? 10 : 1), keys %promotions if !@bag;
	return pop @bag;
}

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

sub on_shards
{
	my ($sql) = @_;
	return map { [ split /\|/ ] } map { split /\n/ } map { $_->sql($sql) } $cluster->shards;
}

# The keys that two rows held at once, by the shards' histories.  Shards prepare
# side by side, so the times say nothing about the halves of a prepared move.
# Those have to cancel out.
sub duplicates
{
	my ($prepares) = @_;
	my (%holders, %moves, @duplicates);
	my @events = on_shards('SELECT extract(epoch FROM at), k, id, change, move FROM x.history');

	for (sort { $a->[0] <=> $b->[0] || $a->[3] <=> $b->[3] } @events)
	{
		my ($at, $key, $id, $change, $move) = @$_;

		if ($prepares && $move)
		{
			$moves{"$key, in half of move $move"} += $change;
			next;
		}
		push @duplicates, "$key, for row $id at $at" if ($holders{$key} += $change) > 1;
	}
	return (scalar @events, @duplicates, grep { $moves{$_} } sort keys %moves);
}

sub check_atomicity
{
	my ($name) = @_;
	my %is_key = map { $_->[0] => 1 } on_shards('SELECT k FROM t');

	is($cluster->sql(GlobalIndex::Load::drift_sql()), 0, "$name: the sum of the accounts has not changed");
	is_deeply([ grep { !$is_key{$_} } split /\n/, $cluster->sql('TABLE follower UNION TABLE holder') ],
		[], "$name: no child is an orphan");
	return;
}

sub check_counters
{
	my ($name, $report) = @_;
	my $sum = sum0 map { $_->[0] } on_shards(q{SELECT n FROM t WHERE k LIKE 'counter%'});
	my $counted = grep { $_ eq 'count' } @{ $report->{done} };

	cmp_ok($sum, '>=', $counted, "$name: no acknowledged upsert is lost");
	cmp_ok($sum, '<=', $counted + @{ $report->{perhaps_done} }, "$name: none counts twice");
	return;
}

sub check_outcome
{
	my ($name, $report, $prepares) = @_;

	$_->wait_until('NOT EXISTS (SELECT FROM pg_prepared_xacts)') for @others;

	my ($changes, @duplicates) = duplicates($prepares);
	my @rows = on_shards('SELECT id, k FROM t');
	my %rows = map {@$_} @rows;
	my (%holders, %done);
	my $checked = sum0 @{ $report->{checked} };

	is(join("\n", @{ $report->{wrong} }), '', "$name: no client got a wrong answer");
	is(join("\n", @duplicates), '', "$name: no duplicate was ever committed");
	is_deeply([ grep { $holders{$_}++ } map { $_->[1] } @rows ], [], "$name: no key is on two rows");
	is_deeply([ grep { my ($id, $key) = split /\|/; ($rows{$id} // '') ne $key } @{ $report->{live} } ],
		[], "$name: every acknowledged row is there");
	is_deeply([ grep { exists $rows{$_} } @{ $report->{deleted} } ], [], "$name: no deleted row is");
	ok($changes && $checked, "$name: the clients got work done");
	check_counters($name, $report);
	check_atomicity($name) if $prepares;

	$cluster->wait_applied;
	is($cluster->faults, '', "$name: verify finds nothing");

	$done{$_}++ for @{ $report->{done} };
	return join ', ', "$changes changes of keys committed", "$checked answers checked",
	  map { "$_: $done{$_}" } sort keys %done;
}

sub run
{
	my ($count, $on_servers, $prepares) = @_;
	my $place = $on_servers ? 'on index servers' : 'on the coordinator';
	my $name = "entries $place, " . ($prepares ? 'prepared' : 'not prepared');
	my $options = 'index_partitions = 4' . ($on_servers ? ", servers = 'ix, shard1'" : '');

	@others = ($cluster->shards, $on_servers ? $index_server : ());
	$cluster->sql('DROP TABLE IF EXISTS bank, follower, holder');
	$cluster->make_t('foreign');
	$cluster->sql(GlobalIndex::Load::rows_sql());
	$cluster->sql(<<~"SQL");
		CREATE UNIQUE INDEX by_k ON t USING global (k) INCLUDE (n) WITH ($options);
		CREATE INDEX by_n ON t USING global (n, k) WITH ($options, hash_columns = 'n');
		CREATE INDEX by_id ON t USING global (id) INCLUDE (k) WITH ($options, mode = 'async');
		SQL
	$cluster->sql(GlobalIndex::Load::children_sql()) if $prepares;
	$_->sql($history) for $cluster->shards;
	wait_ready();
	$coordinator->catch_up;

	my $load = GlobalIndex::Load->start($cluster, $seed, $prepares);
	my $has_split = 0;
	for my $number (1 .. $count)
	{
		$has_split = 1 if (!$has_split || rand() < 0.2) && split_keys();
		sleep 0.05 + rand 0.3;

		my ($fault, $start) = (next_fault(), time);

		note sprintf '%.3f fault %d: %s', $start, $number, $fault;
		($faults{$fault} // $promotions{$fault})->();

		# Mostly let trust come back, for only then can an answer be wrong.
		wait_ready() if rand() < 0.7;
		push @{ $seconds{$fault} }, time - $start;
	}

	wait_ready();
	ok($has_split || split_keys(), "$name: keys were split");
	ok(eval { $admin->wait_until('SELECT bool_and(partitions_skipped > 0) FROM global_index.indexes') },
		"$name: reads rely on every index again");
	ok(eval { GlobalIndex::Session->new($coordinator->replica)->wait_until("global_index.wait_for('by_k', global_index.token())") },
		"$name: the standby has its watermarks");
	is_deeply([ $load->await_successes(qw(move transfer count bound token), $prepares ? 'family' : ()) ],
		[], "$name: each kind of work has succeeded");
	diag "$name: seed $seed, $count faults, " . check_outcome($name, $load->stop, $prepares);
	return;
}

srand $seed;
run(int(($faults + 3) / 4), 0, 1);
run(int(($faults + 2) / 4), 1, 1);
$_->configure('max_prepared_transactions = 0')->restart for @others;
$_->renew_standby for @paired;
run(int(($faults + 1) / 4), 0, 0);
run(int($faults / 4), 1, 0);

unlike(slurp_file($_->logfile), qr/terminated by signal (?!9\b)|TRAP:|PANIC:/, $_->name . ' never crashed by itself')
  for $coordinator->nodes;
note sprintf '%4d times %.2f s: %s', scalar @{ $seconds{$_} }, sum0(@{ $seconds{$_} }) / @{ $seconds{$_} }, $_
  for sort keys %seconds;

done_testing();
