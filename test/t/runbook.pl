# Runs every statement of docs/runbook.md, where its first line says.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Node;
use PostgreSQL::Test::Utils;
use Test::More;

my %nodes;    # by the name that the runbook gives them
my %blocks;   # by heading: those that have not run yet

for my $section (split /^## /m, slurp_file('docs/runbook.md'))
{
	my ($heading) = $section =~ /(.*)/;
	$blocks{$heading} = [ $section =~ /^```\w+\n(.*?)^```/msg ];
}

my %hosts = (
	a => 'shard a',
	b => 'shard b',
	c => 'shard c',
	a2 => 'the standby of shard a',
	'staging-a' => 'a copy of shard a',
	'staging-c' => 'a copy of shard c');

sub node
{
	my ($name) = @_;
	return $nodes{$name} // die "there is no node \"$name\"";
}

# Replaces the runbook's host names by this test's servers.
sub localize
{
	my ($sql) = @_;

	$sql =~ s/(SET |)host '([\w-]+)\.example'/
		"$1host '127.0.0.1', $1port '" . node($hosts{$2})->port . "'"/ge;
	$sql =~ s/host=([\w-]+)\.example/'host=127.0.0.1 port=' . node($hosts{$1})->port/ge;
	die "a host is left in: $sql" if $sql =~ /host[ =](?!'?127\.0\.0\.1)/;
	return $sql;
}

# Runs the next blocks of a section, or the rest; returns the last one's output.
sub follow
{
	my ($heading, $count) = @_;
	my $output;

	for my $block (splice @{ $blocks{$heading} }, 0, $count // @{ $blocks{$heading} })
	{
		my ($where, $as, $until) = $block =~ /\A-- on ([^,\n]+)(?:, as a (\w+))?(, until true)?$/m
		  or die "no place is given for: $block";
		my $node = node($where);
		my $sql = localize($block);

		$sql = 'SET SESSION AUTHORIZATION ' . ($as // 'app') . ";\n$sql"
		  if ($as // '') ne 'superuser';
		$output = $until ? $node->wait_until($block =~ s/;$//mr) : $node->sql($sql);
	}
	return $output;
}

sub new_node
{
	my ($name, @settings) = @_;
	my $node = $nodes{$name} = GlobalIndex::Node->new($name =~ s/ /_/gr);

	$node->init->configure(@settings)->start;
	$node->sql(<<'SQL');
CREATE ROLE app LOGIN PASSWORD 'secret';
CREATE ROLE replicator LOGIN REPLICATION PASSWORD 'secret' IN ROLE pg_read_all_data;
CREATE ROLE monitor IN ROLE pg_monitor;
GRANT CREATE ON DATABASE postgres TO app;
GRANT CREATE ON SCHEMA public TO app;
SQL
	return $node;
}

sub copy_node
{
	my ($name, $original, %params) = @_;
	my $label = $name =~ s/ /_/gr;
	my $node = $nodes{$name} = GlobalIndex::Node->new($label);

	node($original)->backup($label);
	$node->init_from_backup(node($original), $label, %params);
	$node->start;
	return $node;
}

my $preload = "shared_preload_libraries = 'global_index'";
my $coordinator = new_node('the coordinator', $preload);

sub app
{
	my ($sql) = @_;
	return $coordinator->outcome("SET SESSION AUTHORIZATION app; $sql");
}

# Tests that the index settles, finds this many users, and keeps their keys.
sub healthy_ok
{
	my ($users, $name) = @_;

	$coordinator->wait_until(sprintf
		  q{SELECT bool_and(state = 'ready' AND watermark > '%s') FROM global_index.watermarks},
		$coordinator->sql('SELECT now()'));
	is(app(<<'SQL'), "$users|0", $name);
SELECT (SELECT count(*) FROM generate_series(1, 100) i,
							 global_index.locate('users_email', 'user' || i || '@example.com')),
	   (SELECT count(*) FROM global_index.verify('users_email'))
SQL
	is(app(q{INSERT INTO users VALUES (1, 1000, 'User2@example.com')}),
		'error 23505', "$name: keys are unique");
}

sub add_users
{
	my ($bucket, $first, $last) = @_;

	is( app(
			"INSERT INTO users SELECT $bucket, i, 'user' || i || '\@example.com', i
			 FROM generate_series($first, $last) i"),
		'',
		"bucket $bucket takes users $first to $last");
}

my $traces = q{SELECT (SELECT count(*) FROM pg_trigger)
					+ (SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'global\_index%')};

new_node("shard $_") for qw(a b c);
$coordinator->sql(<<'SQL');
CREATE EXTENSION postgres_fdw;
CREATE EXTENSION global_index VERSION '1.0';
GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO app;
SQL
follow('The example');
add_users(2, 1, 10);
add_users(1, 11, 20);
healthy_ok(20, 'the example');

follow('Update from 1.0');
healthy_ok(20, 'the extension is updated');
is(node('shard a')->outcome('DELETE FROM users_1 WHERE id = 11'),
	'error 55000', 'the other procedures run while shards refuse direct writes');

follow('Partition an existing table', 1);
app(q{INSERT INTO orders (ref, day) VALUES ('a', '2030-01-15'); INSERT INTO items VALUES (1)});
follow('Partition an existing table');
is(app(q{INSERT INTO orders (ref, day) VALUES ('b', '2030-02-15') RETURNING id}), 2, 'a table is partitioned');
is(app(q{INSERT INTO orders (ref, day) VALUES ('a', '2030-02-15')}), 'error 23505', 'and keeps its keys');
is(app('DELETE FROM orders'), 'error 23503', 'and the foreign key to it');
app('DROP TABLE items, orders');

follow('Add a shard');
add_users(3, 21, 30);
healthy_ok(30, 'a shard is added');

follow('Move a bucket', 4);
add_users(2, 31, 35);
follow('Move a bucket');
add_users(2, 36, 40);
healthy_ok(40, 'a bucket is moved');
is(node('shard c')->sql('SELECT count(*) FROM users_2'), 20, 'with all its rows');
# cleanup() passes over what a janitor is just removing.
ok(node('shard b')->wait_until("($traces) = 0"), 'and leaves nothing behind');

follow('Split a shard', 2);
add_users(4, 61, 65);
add_users(5, 66, 70);
follow('Split a shard', 9);
add_users(4, 71, 75);
add_users(5, 76, 80);
app('UPDATE users SET age = 0 WHERE id = 61; DELETE FROM users WHERE id = 66');
follow('Split a shard', 2);
$coordinator->configure("global_index.test_points = 'build_scan:error'")->reload;
follow('Split a shard', 1);
$coordinator->configure("global_index.test_points = ''")->reload;
follow('Split a shard');
add_users(5, 66, 66);
healthy_ok(60, 'a shard is split, and the switch reads no table');
is(app(q{INSERT INTO users VALUES (1, 1000, 'user80@example.com')}), 'error 23505', 'its keys stay taken');
is(node('shard a')->sql('SELECT count(*), min(age) FROM users_4_5'), '10|0', 'the last changes have arrived');
app('DROP FOREIGN TABLE users_4, users_5');
node($_)->sql('DROP TABLE users_4_5') for 'shard a', 'shard c';
node('shard b')->wait_until("($traces) = 0");
node('shard b')->stop;

my @alerts = @{ $blocks{'What to alert on'} };

node('shard a')->stop('immediate');
add_users(3, 41, 45);
$coordinator->wait_until('EXISTS (SELECT FROM global_index.watermarks WHERE last_error IS NOT NULL)');
like(follow('What to alert on', 1), qr/^users_email\|users_1\|/, 'a dead shard raises an alert');
@{ $blocks{'What to alert on'} } = @alerts;

follow('Lose a shard', 1);
is(app('SELECT count(*) FROM users'), 35, 'the table works without a lost shard');
node('shard a')->start;
follow('Lose a shard');
healthy_ok(45, 'the shard is back');

# Each standby misses the last commits.
copy_node('the standby of shard a', 'shard a', has_restoring => 1);
add_users(1, 46, 50);
node('shard a')->crash;
follow('Fail over', 2);
$nodes{'shard a'} = node('the standby of shard a');
healthy_ok(45, 'a shard fails over');

copy_node('the standby of the coordinator', 'the coordinator', has_restoring => 1);
add_users(1, 46, 50);
$coordinator->crash;
follow('Fail over');
$coordinator = $nodes{'the coordinator'} = node('the standby of the coordinator');
healthy_ok(50, 'the coordinator fails over');

follow('Change a column', 1);
add_users(1, 51, 52);
follow('Change a column', 2);
add_users(1, 53, 55);
follow('Change a column');
healthy_ok(55, 'columns are changed');
is(app(q{SELECT age, pg_typeof(age) FROM users WHERE lower(mail) = 'user7@example.com'}),
	'7|bigint', 'and read');

new_node('staging', $preload);
copy_node("a copy of shard $_", "shard $_") for qw(a c);
{
	local $ENV{PRODUCTION} = $coordinator->connstr('postgres');
	local $ENV{STAGING} = node('staging')->connstr('postgres');
	my $script = shift @{ $blocks{'Restore to staging'} };

	command_ok([ 'sh', '-ec', "cd \"\$0\"; $script", PostgreSQL::Test::Utils::tempdir ],
		'the coordinator is dumped and restored');
}
follow('Restore to staging');
$coordinator = node('staging');
add_users(1, 56, 60);
healthy_ok(60, 'staging works');
$coordinator = node('the coordinator');
healthy_ok(55, 'and production is as it was');

follow('Publish tables', 1);
is(app(q{UPDATE users SET mail = 'fed@example.com' WHERE id = 21; UPDATE users SET mail = 'user21@example.com' WHERE id = 21}),
	'', 'a published shard is written');
{
	local $ENV{SHARD} = node('shard c')->connstr('postgres');
	my $script = shift @{ $blocks{'Publish tables'} };
	my $folder = PostgreSQL::Test::Utils::tempdir;

	command_ok([ 'sh', '-ec', "cd \"\$0\"; $script", $folder ], 'its changes are decoded');
	like(slurp_file("$folder/changes"), qr/fed\@example/, 'they have the row');
	unlike(slurp_file("$folder/changes"), qr/global_index/, 'and nothing of the index');
}
node('shard c')->wait_until('NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)');
follow('Publish tables');
is($coordinator->sql('SELECT DISTINCT schemaname FROM pg_publication_tables') =~ s/^public$//r,
	'', "the coordinator publishes none of the extension's tables");

is(follow('What to alert on', 1), '', 'no alert is raised while all is well');
is(follow('What to alert on'), '', 'and there is nothing to repair');

follow('Remove the extension');
is(node($_)->sql($traces), 0, "nothing is left on $_") for 'shard a', 'shard c';
$coordinator->configure("shared_preload_libraries = ''")->restart;
add_users(3, 56, 60);
is($coordinator->sql('SELECT count(*) FROM pg_trigger'), 0, 'nor on the table');

node('staging')->stop;
is(node('a copy of shard a')->outcome('DELETE FROM users_1 WHERE id = 11'),
	'error 55000', 'a shard without its coordinator goes on refusing');
follow('Clear a shard whose coordinator is gone');
is(node('a copy of shard a')->sql("$traces; DELETE FROM users_1 WHERE id = 11 RETURNING id"),
	"0\n11", 'a shard is cleared, and keeps its rows');

is(join(', ', grep { @{ $blocks{$_} } } sort keys %blocks), '', 'every block has run');

done_testing();
