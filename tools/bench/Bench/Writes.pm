# The sections that measure what an index costs a writer.
package Bench::Writes;

use strict;
use warnings FATAL => 'all';

use Bench::Database;
use Bench::Relay;
use Bench::Rounds qw(compare_clients compare_tasks percentile start_warm);
use List::Util qw(max min sum);
use Time::HiRes qw(sleep time);

# What the table "indexed" has in turn, besides its primary keys on the shards
my %indexes = (
	one => ['UNIQUE INDEX first ON indexed USING global (vin)'],
	three => [
		'UNIQUE INDEX first ON indexed USING global (vin)',
		'INDEX second ON indexed USING global (make, model, price)',
		'INDEX third ON indexed USING global (price)' ],
	async => ["INDEX first ON indexed USING global (vin) WITH (mode = 'async')"],
	served => ["UNIQUE INDEX first ON indexed USING global (vin) WITH (servers = 'ix0, ix1')"],
	triggered => []);

# What users do without a global index
my $trigger = <<~'SQL';
	CREATE FUNCTION keep_lookup_table() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		IF (OLD.vin, OLD.dealer_id, OLD.id) IS DISTINCT FROM (NEW.vin, NEW.dealer_id, NEW.id) THEN
			IF TG_OP <> 'INSERT' THEN
				DELETE FROM triggered_by_vin WHERE vin = OLD.vin;
			END IF;
			IF TG_OP <> 'DELETE' THEN
				INSERT INTO triggered_by_vin VALUES (NEW.vin, NEW.dealer_id, NEW.id);
			END IF;
		END IF;
		RETURN NULL;
	END $$;
	CREATE TRIGGER keep_lookup_table AFTER INSERT OR UPDATE OR DELETE ON triggered
		FOR EACH ROW EXECUTE FUNCTION keep_lookup_table();
	SQL

# A write to any table of a shard costs more while another table there has an
# index, so the baselines are in databases that have none.
sub _make_tables
{
	my ($db, @tables) = @_;

	$db->make_sharded($_, prefix => $_ eq 'indexed' ? 'shard' : 'plain') for @tables;
	return unless grep { $_ eq 'triggered' } @tables;
	$db->once(lookup_table => sub { $db->make_lookup_table('triggered'); $db->run($trigger) });
	return;
}

# Leaves only one kind's indexes, so that the worker has no others to follow.
sub _use_indexes
{
	my ($db, $kind) = @_;

	$db->run(
		'CALL need_index_servers()',
		'DROP INDEX IF EXISTS first, second, third',
		q{CALL wait_until('NOT EXISTS (TABLE global_index.leftover)')},
		(map { "CREATE $_" } @{ $indexes{$kind} }),
		"COMMENT ON TABLE indexed IS '$kind'")
	  if ($db->value(q{SELECT obj_description('indexed'::regclass)}) // '') ne $kind;
	$db->settle;
	return;
}

# Parameters: dealer and vin (pgbench's variables), lowest_price, and clause (to end with).
sub insert
{
	my ($table, %params) = @_;
	my %with = (dealer => ':new_dealer', vin => ':new_vin', lowest_price => 2000, clause => '', %params);

	return <<~"SCRIPT";
		\\set price random($with{lowest_price}, 67535)
		\\set model random(100, 124)
		INSERT INTO $table VALUES ($with{dealer}, :new_id, '$with{vin}', 'Kia', ':model', :price,
			'petrol', 'active', 'One owner, full service history, new tyres') $with{clause};
		SCRIPT
}

# A transaction that inserts a row for each of the dealers.
sub _inserts
{
	my ($table, @dealers) = @_;
	return "BEGIN;\n" . join("\\next\n", map { insert($table, dealer => $_) } @dealers) . "COMMIT;\n";
}

sub update_by_vin
{
	my ($table) = @_;
	return "UPDATE $table SET description = ':new_vin' WHERE vin = ':vin';\n";
}

sub update
{
	my ($table, $column) = @_;
	return "UPDATE $table SET $column = ':new_vin' WHERE dealer_id = :dealer AND id = :id;\n";
}

# A round is as long as the worker's interval, and so pays for one pass.
my %rounds = (warm => 1, rounds => 7, seconds => 0.5, rest => 0.15);

# Reports a script's time on a table against its time on "bare".  $script is a
# function from a table's name to the script.  Options: table ("indexed"), target,
# and those of compare_clients().
sub _against_no_index
{
	my ($db, $report, $label, $script, %options) = @_;
	my $result = compare_clients($db, { %rounds, %options },
		bare => $script->('bare'), work => $script->($options{table} // 'indexed'));

	$report->ratio([ $label, $result->{work}{latency} ], [ 'no index', $result->{bare}{latency} ], $options{target});
	return $result;
}

sub single_rows
{
	my ($db, $report) = @_;
	my $measure = sub {
		my ($work, @rest) = @_;
		_against_no_index($db, $report, "$work, `sync` unique index", @rest);
	};

	_make_tables($db, qw(bare indexed));
	_use_indexes($db, 'one');
	_connections($db, $report);
	$measure->('insert one row', \&insert, rounds => 15, target => 1.15);
	$measure->('update another column', sub { update(shift, 'description') }, target => 1);
	$measure->('update the key', sub { update(shift, 'vin') }, target => 1.4);
	$measure->('five inserts in a transaction on one shard', sub { _inserts(shift, (':dealer') x 5) }, target => 1);

	my $result = $measure->('one-row inserts by 8 clients', \&insert, clients => 8, rounds => 3, seconds => 1.2, target => 1.25);
	$report->load('insert, no index (baseline)', $result->{bare}, $result->{bare});
	$report->load('insert, `sync` unique index', $result->{work}, $result->{bare});
	return;
}

# The session reads and writes on every shard, in transactions and outside them.
sub _connections
{
	my ($db, $report) = @_;
	my $since = $db->value('SELECT clock_timestamp()');

	$db->reconnect;
	for my $dealer (map { 32 * $_ } 0 .. 31)
	{
		my $row = "dealer_id = $dealer AND id = $dealer";
		my $vin = $db->value("SELECT vin FROM indexed WHERE $row");

		$db->run("SELECT * FROM indexed WHERE vin = '$vin'", "UPDATE indexed SET status = 'sold' WHERE $row",
			'BEGIN', "SELECT * FROM indexed WHERE vin = '$vin'", 'COMMIT');
	}
	$report->figure('connections of a session to each shard that it reads and writes', $db->connections($since) / 32, '');
	return;
}

sub commit
{
	my ($db, $report) = @_;
	my $script = "\\set other (:dealer + 512) % 1024\n" . _inserts('indexed', ':dealer', ':other');

	_make_tables($db, 'indexed');
	_use_indexes($db, 'one');
	my $result = compare_clients($db, \%rounds,
		map { $_ => { script => $script, setting => "global_index.atomic_commit=$_" } } qw(off auto));

	$report->ratio([ 'inserts on two shards, committed atomically', $result->{auto}{latency} ],
		[ '`atomic_commit = off`', $result->{off}{latency} ]);
	return;
}

sub bulk
{
	my ($db, $report) = @_;
	my $count = min(100_000, $db->rows);
	my $next_id = $db->rows;
	my $insert = sub {
		my ($table) = @_;
		$next_id += $count;
		return $db->timed("INSERT INTO $table " . $db->listings($next_id - $count, $next_id));
	};

	_make_tables($db, qw(bare indexed));
	_use_indexes($db, 'one');
	my $seconds = compare_tasks(3, bare => sub { $insert->('bare') }, one => sub { $insert->('indexed') });

	$report->ratio([ 'insert ' . Bench::Database::with_commas($count) . ' rows, `sync` unique index', $seconds->{one} ],
		[ 'no index', $seconds->{bare} ], 3);
	return;
}

# The last kind is the one that lag() needs.
sub other_kinds
{
	my ($db, $report) = @_;

	_make_tables($db, qw(bare indexed triggered));
	for my $kind (
		[ triggered => 'lookup table', table => 'triggered' ],
		[ three => 'three `sync` indexes', target => 1.6 ],
		[ served => 'index servers', target => 2.2 ],
		[ async => '`async` index', target => 1.15 ])
	{
		my ($name, $label, %options) = @$kind;

		_use_indexes($db, $name);
		_against_no_index($db, $report, "insert one row, $label", \&insert, %options);
	}
	return;
}

# These shards stay behind their relays for the rest of the run.  Waiting
# outweighs all else here, so the tables are small.
sub distance
{
	my ($db, $report) = @_;
	my %prefixes = (indexed => 'far', bare => 'far_plain');
	my @relays = map { Bench::Relay::start($_, 0.001) } $db->column('SELECT unnest(ports[1:4]) FROM fleet');

	for my $table (sort keys %prefixes)
	{
		$db->make_sharded($table, rows => $db->rows / 10, shards => 8, prefix => $prefixes{$table});
		$db->run("ALTER SERVER $prefixes{$table}$_ OPTIONS (SET port '$relays[ ($_ - 1) % 4 ]')") for 1 .. 8;
	}
	_use_indexes($db, 'one');
	_against_no_index($db, $report, 'insert one row, `sync` unique index, 1 ms added to each round trip',
		\&insert, rounds => 5, target => 0.6);
	return;
}

# The watermark's age is the most that any commit can have waited.
sub lag
{
	my ($db, $report) = @_;
	my @lags;

	_make_tables($db, 'indexed');
	_use_indexes($db, 'async');
	my $client = start_warm($db, script => insert('indexed'), clients => 8);
	my $end = time + 10 * $db->pace;

	$client->resume;
	while (time < $end)
	{
		sleep 0.02;
		push @lags, $db->value(
			"SELECT extract(epoch FROM clock_timestamp() - global_index.watermark('first'))");
	}
	$client->finish;
	$report->figure('`async` lag under 8 writers, 99th percentile', percentile(0.99, @lags), ' s', 0.5);
	return;
}

# Every new listing has one make, and the index is hashed by make.
sub hot_key
{
	my ($db, $report) = @_;
	my $writes = 'SELECT writes FROM global_index.index_partitions ORDER BY index_partition';
	my $busiest_share = sub {
		my @before = $db->column($writes);
		my $client = start_warm($db, script => insert('hot'));

		$client->warm_up(2 * $db->pace);
		$client->finish;
		my @added = map { $_ - shift @before } $db->column($writes);
		return 100 * max(@added) / sum(@added);
	};

	$db->make_sharded('hot', rows => $db->rows / 10);
	$db->run('CALL need_index_servers()', <<~'SQL');
		CREATE INDEX hot_make ON hot USING global (make)
			WITH (servers = 'ix0, ix1', index_partitions = 4)
		SQL
	$db->settle;
	$report->figure("a hot key's writes on the busiest of 4 index partitions", $busiest_share->(), '%');
	$db->run(q{SELECT global_index.split_key('hot_make', '["Kia"]', 4)}, 'CALL wait_ready()');
	$report->figure('the same after a split 4 ways', $busiest_share->(), '%');
	return;
}

1;
