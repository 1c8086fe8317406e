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

# "listing" has the global indexes.  "bare" is the same rows without them, and
# the shards have the B-trees that fan-out needs.
sub by_alternate_key
{
	my ($db, $report) = @_;

	$db->make_sharded('listing');
	$db->run(
		"CALL on_shards_of('listing', 'CREATE INDEX ON listing (vin); CREATE INDEX ON listing (make, model, price)')",
		"CALL link_listings('bare', 'listing', 32)",
		'CREATE UNIQUE INDEX listing_vin ON listing USING global (vin)',
		"CREATE INDEX listing_price ON listing USING global (make, model, price) WITH (mode = 'async')",
		'ANALYZE listing, bare');
	$db->make_lookup_table('bare');
	$db->settle;

	_sizes($db, $report);
	_one_client($db, $report);
	_eight_clients($db, $report);
	_update($db, $report);
	_index_server($db, $report);
	_common_key($db, $report);
	return;
}

sub _sizes
{
	my ($db, $report) = @_;
	my $size = sub {
		my ($index) = @_;
		$db->value("SELECT size_bytes FROM global_index.indexes WHERE index_name = '$index'") / $db->rows;
	};

	$report->figure('size of an entry of the unique index on `vin`', $size->('listing_vin'), ' bytes');
	$report->figure('size of an entry of the index on `(make, model, price)`',
		$size->('listing_price'), ' bytes');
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
		key_block => _in_transaction(by_shard_key('bare')),
		vin_block => _in_transaction(by_vin('listing')),
		table => $by_lookup_table,
		fan_out => by_vin('bare'),
		fan_out_top => _cheapest('bare', 0));

	$report->ratio([ $_->[0], $result->{ $_->[1] }{latency} ],
		[ 'by shard key', $result->{ $_->[2] }{latency} ], $_->[3])
	  for [ 'lookup by unique key, prepared', 'vin', 'key', 0.6 ],
	  [ 'lookup by unique key, unprepared', 'vin_text', 'key_text', 0.8 ],
	  [ 'lookup by unique key, in a transaction', 'vin_block', 'key_block', 1.15 ],
	  [ 'lookup through a lookup table', 'table', 'key' ],
	  [ 'lookup by fan-out', 'fan_out', 'key' ],
	  [ 'the 20 cheapest, covering', 'top', 'key', 0.35 ],
	  [ 'page 50 of the cheapest, covering', 'page', 'key', 1 ],
	  [ 'the 20 cheapest, by fan-out', 'fan_out_top', 'key' ];
	$report->ratio([ 'query by shard key, with indexes', $result->{key_indexed}{latency} ],
		[ 'no index', $result->{key}{latency} ], 1.05);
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

sub _update
{
	my ($db, $report) = @_;
	my $update = "UPDATE listing SET description = ':new_vin' WHERE";
	my $result = compare_clients(
		$db, {},
		key => "$update dealer_id = :dealer AND id = :id;\n",
		vin => "$update vin = ':vin';\n");

	$report->ratio([ '`UPDATE` by unique key', $result->{vin}{latency} ],
		[ 'by shard key', $result->{key}{latency} ], 1.4);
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
		5,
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
	my $result = compare_clients($db, { warm => 1.5, rounds => 15, seconds => 0.5 },
		map { $_ => by_vin("over$_") } 4, 128);

	$report->ratio([ 'lookup by unique key, 128 shards', $result->{128}{latency} ],
		[ '4 shards', $result->{4}{latency} ], 1.2);
	return;
}

sub local_partitions
{
	my ($db, $report) = @_;

	$db->make_plain('whole');
	$db->run(
		'CREATE TABLE parted (LIKE whole) PARTITION BY HASH (dealer_id)',
		(map { "CREATE TABLE parted$_ PARTITION OF parted FOR VALUES WITH (MODULUS 64, REMAINDER $_)" } 0 .. 63),
		'INSERT INTO parted TABLE whole',
		'ALTER TABLE parted ADD PRIMARY KEY (dealer_id, id)',
		'CREATE UNIQUE INDEX ON whole (vin)',
		'CREATE UNIQUE INDEX ON parted USING global (vin)',
		'VACUUM ANALYZE parted');
	$db->settle;
	my $result = compare_clients($db, { rounds => 31 }, map { $_ => by_vin($_) } qw(whole parted));

	$report->ratio([ 'lookup by unique key, 64 local partitions', $result->{parted}{latency} ],
		[ 'B-tree on one table', $result->{whole}{latency} ], 1.3);
	return;
}

1;
