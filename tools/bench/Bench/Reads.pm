# The sections that measure queries.
package Bench::Reads;

use strict;
use warnings FATAL => 'all';

use Bench::Rounds qw(compare_clients compare_tasks);

# \gset makes pgbench fail unless there is exactly one row.
sub by_shard_key
{
	my ($table) = @_;
	return "SELECT * FROM $table WHERE dealer_id = :dealer AND id = :id \\gset found_\n";
}

sub by_vin
{
	my ($table) = @_;
	return "SELECT * FROM $table WHERE vin = ':vin' \\gset found_\n";
}

sub _cheapest
{
	my ($table, $offset) = @_;
	return <<~"SCRIPT";
		\\set model random(100, 124)
		SELECT dealer_id, id, price FROM $table WHERE make = 'Kia' AND model = ':model'
		ORDER BY price LIMIT 20 OFFSET $offset;
		SCRIPT
}

sub _in_transaction
{
	my ($script) = @_;
	return "BEGIN;\n${script}COMMIT;\n";
}

my $by_lookup_table = <<~'SCRIPT' . by_shard_key('bare');
	SELECT dealer_id AS dealer, id FROM bare_by_vin WHERE vin = ':vin' \gset
	SCRIPT

# Makes the table "listing" with a unique index.
sub make_listing
{
	my ($db) = @_;

	$db->make_sharded('listing');
	$db->run('CREATE UNIQUE INDEX IF NOT EXISTS listing_vin ON listing USING global (vin)');
	return;
}

# "listing" has the global indexes.  "bare" is the same rows without them, and
# the shards have the B-trees that fan-out needs.
sub by_alternate_key
{
	my ($db, $report) = @_;

	make_listing($db);
	$db->run(
		"CALL on_shards_of('listing', 'CREATE INDEX by_vin ON listing (vin)')",
		"CALL on_shards_of('listing', 'CREATE INDEX by_price ON listing (make, model, price)')",
		"CALL link_listings('bare', 'listing', 32)",
		"CREATE INDEX listing_price ON listing USING global (make, model, price) WITH (mode = 'async')",
		'ANALYZE listing, bare');
	$db->make_lookup_table('bare');
	$db->settle;

	_sizes($db, $report);
	_one_client($db, $report);
	_eight_clients($db, $report);
	_index_server($db, $report);
	_common_key($db, $report);
	return;
}

sub _sizes
{
	my ($db, $report) = @_;

	for my $index ([ 'unique index on `vin`', 'listing_vin', 'by_vin' ],
		[ 'index on `(make, model, price)`', 'listing_price', 'by_price' ])
	{
		my ($label, $global, $btree) = @$index;
		my @bytes = map { $db->value($_) / $db->rows }
		  "SELECT size_bytes FROM global_index.indexes WHERE index_name = '$global'", <<~"SQL";
			SELECT sum(size::bigint)
			FROM generate_series(1, 32) n, ask_shard('shard' || n, 'SELECT pg_relation_size(''$btree'')') size
			SQL

		$report->size($label, @bytes);
	}
	$report->figure('size of a row of the lookup table',
		$db->value("SELECT pg_total_relation_size('bare_by_vin')") / $db->rows, ' bytes');
	return;
}

sub _one_client
{
	my ($db, $report) = @_;
	my $result = compare_clients(
		$db, {},
		key => by_shard_key('bare'),
		key_indexed => by_shard_key('listing'),
		vin => by_vin('listing'),
		top => _cheapest('listing', 0),
		page => _cheapest('listing', 49 * 20),
		key_text => { script => by_shard_key('bare'), unprepared => 1 },
		vin_text => { script => by_vin('listing'), unprepared => 1 },
		key_indexed_text => { script => by_shard_key('listing'), unprepared => 1 },
		key_block => _in_transaction(by_shard_key('bare')),
		vin_block => _in_transaction(by_vin('listing')),
		table => $by_lookup_table,
		fan_out => by_vin('bare'),
		fan_out_top => _cheapest('bare', 0));

	$report->ratio([ $_->[0], $result->{ $_->[1] }{latency} ],
		[ 'by shard key', $result->{ $_->[2] }{latency} ], $_->[3])
	  for [ 'lookup by unique key, prepared', 'vin', 'key', 0.6 ],
	  [ 'lookup by unique key, unprepared', 'vin_text', 'key_text', 0.8 ],
	  [ 'lookup by unique key, in a transaction', 'vin_block', 'key_block', 0.5 ],
	  [ 'lookup through a lookup table', 'table', 'key' ],
	  [ 'lookup by fan-out', 'fan_out', 'key' ],
	  [ 'the 20 cheapest, covering', 'top', 'key', 0.35 ],
	  [ 'page 50 of the cheapest, covering', 'page', 'key', 1 ],
	  [ 'the 20 cheapest, by fan-out', 'fan_out_top', 'key' ];
	$report->ratio([ $_->[0], $result->{ $_->[1] }{latency} ], [ 'no index', $result->{ $_->[2] }{latency} ], 0.5)
	  for [ 'query by shard key, with indexes', 'key_indexed', 'key' ],
	  [ 'query by shard key, with indexes, unprepared', 'key_indexed_text', 'key_text' ];
	return;
}

sub _eight_clients
{
	my ($db, $report) = @_;
	my $result = compare_clients(
		$db, { clients => 8, rounds => 3, seconds => 1.2, rest => 0.2 },
		key => by_shard_key('bare'),
		vin => by_vin('listing'),
		table => $by_lookup_table,
		fan_out => by_vin('bare'));

	$report->load($_->[0], $result->{ $_->[1] }, $result->{key})
	  for [ 'query by shard key (baseline)', 'key' ], [ 'lookup by unique key', 'vin' ],
	  [ 'lookup through a lookup table', 'table' ], [ 'lookup by fan-out', 'fan_out' ];
	return;
}

sub _index_server
{
	my ($db, $report) = @_;

	$db->run(
		'CALL need_index_servers()',
		'DROP INDEX listing_vin',
		"CREATE UNIQUE INDEX listing_vin ON listing USING global (vin) WITH (servers = 'ix0, ix1')");
	$db->settle;
	my $result = compare_clients($db, {}, key => by_shard_key('bare'), vin => by_vin('listing'));

	$report->ratio([ 'lookup through an index server', $result->{vin}{latency} ],
		[ 'by shard key', $result->{key}{latency} ], 1.5);
	return;
}

sub _common_key
{
	my ($db, $report) = @_;
	my $query = "SELECT max(description) FROM %s WHERE fuel = 'diesel'";

	$db->run('CREATE INDEX listing_fuel ON listing USING global (fuel)');
	$db->settle;
	my $seconds = compare_tasks(
		3,
		indexed => sub { $db->timed(sprintf $query, 'listing') },
		fan_out => sub { $db->timed(sprintf $query, 'bare') });

	$report->ratio([ 'a key that matches a third of the rows', $seconds->{indexed} ],
		[ 'fan-out', $seconds->{fan_out} ], 1.2);
	return;
}

sub by_shard_count
{
	my ($db, $report) = @_;

	for my $shards (4, 128)
	{
		$db->make_sharded("over$shards", shards => $shards);
		$db->run("CREATE UNIQUE INDEX ON over$shards USING global (vin)");
	}
	$db->settle;
	my $result = compare_clients($db, { warm => 1.5, rounds => 7, seconds => 0.5 },
		map { $_ => by_vin("over$_") } 4, 128);

	$report->ratio([ 'lookup by unique key, 128 shards', $result->{128}{latency} ],
		[ '4 shards', $result->{4}{latency} ], 1.2);
	return;
}

# A session has its plans for all partitions only after some thousands of lookups.
sub by_partition_count
{
	my ($db, $report) = @_;

	$db->run("CALL spread_listings('in$_', " . $db->rows . ", $_)", "CREATE UNIQUE INDEX ON in$_ USING global (vin)")
	  for 4, 1024;
	$db->settle;
	my $result = compare_clients($db, { warm => 5, rounds => 7, seconds => 0.5 }, map { $_ => by_vin("in$_") } 4, 1024);

	$report->ratio([ 'lookup by unique key, 1,024 partitions on 4 shards', $result->{1024}{latency} ],
		[ '4 partitions', $result->{4}{latency} ], 1.3);
	return;
}

1;
