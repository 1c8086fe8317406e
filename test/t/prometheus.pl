# The real exporter runs the installed collector as a member of pg_monitor, and
# promtool tests the installed rules: on invented series, and on what was scraped.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Cluster;
use GlobalIndex::Session;
use HTTP::Tiny;
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);

for my $program (qw(prometheus-sql-exporter promtool))
{
	next if grep { -x "$_/$program" } split /:/, $ENV{PATH};
	BAIL_OUT("$program is not installed") if $ENV{CI};
	plan skip_all => "$program is not installed";
}

my $cluster = GlobalIndex::Cluster->new(shards => 3);
my $coordinator = $cluster->coordinator;
my $installed = $cluster->sql(q{SELECT setting FROM pg_config WHERE name = 'SHAREDIR'}) . '/extension';
my $folder = PostgreSQL::Test::Utils::tempdir;
my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
my $log = '';

command_ok([ qw(promtool check rules --lint-fatal), "$installed/global_index.rules.yml" ], 'the rules are well formed');
command_ok([qw(promtool test rules test/prometheus/alerts.yml)], 'each alert fires, and clears');

$cluster->sql(q{CREATE ROLE prometheus LOGIN PASSWORD 'secret' IN ROLE pg_monitor});
append_to_file("$folder/exporter.yml",
	slurp_file("$installed/global_index.exporter.yml") =~ s{localhost:5432/shop}{127.0.0.1:${\ $coordinator->port}/postgres}r
	  =~ s/interval: \w+/interval: 300ms/gr);

# Its driver refuses to start with some of libpq's variables set.
my $exporter = do {
	local %ENV = (PATH => $ENV{PATH}, LOGLEVEL => 'warn');
	IPC::Run::start([ 'prometheus-sql-exporter', "-config.file=$folder/exporter.yml", "-web.listen-address=$address" ],
		'>&', \$log);
};
END { local $? = 0; $exporter->kill_kill if $exporter }

# Scrapes until the metric with these labels has a value that matches.  Returns all series.
sub shows_ok
{
	my ($metric, $labels, $value, $name) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $pattern = join '', map { "(?=.*[{,]$_=\"\Q$labels->{$_}\E\")" } keys %$labels;
	my $page;

	while (time < $deadline)
	{
		$exporter->pump_nb;
		$page = HTTP::Tiny->new(proxy => undef, http_proxy => undef)->get("http://$address/metrics")->{content};
		last if $page =~ /^sql_global_index_$metric$pattern\{.*\} $value$/m;
		sleep 0.1;
	}
	like($page, qr/^sql_global_index_$metric$pattern\{.*\} $value$/m, $name);
	return { $page =~ /^(sql_.*) (\S+)$/mg };
}

# Tests which alerts fire if the series keep their values for an hour.
sub alerts_ok
{
	my ($series, $alerts, $name) = @_;
	# The exporter's own series may still show a restart, and promtool cannot read NaN.
	delete @$series{ grep { /^sql_exporter_/ || $series->{$_} eq 'NaN' } keys %$series };
	my $file = "$folder/" . $name =~ s/\W/_/gr . '.yml';

	append_to_file($file, encode_json({
		rule_files => ["$installed/global_index.rules.yml"],
		tests => [ {
			interval => '1m',
			input_series => [ map { { series => $_, values => "$series->{$_}x60" } } keys %$series ],
			promql_expr_test => [ {
				eval_time => '1h',
				expr => 'count by (alertname) (ALERTS{alertstate="firing"})',
				exp_samples => [ map { { labels => qq({alertname="GlobalIndex$_"}), value => 1 } } @$alerts ] } ] } ] }));
	return command_ok([ qw(promtool test rules), $file ], $name);
}

shows_ok(collected => { sql_job => 'global_index_servers' }, '\d\.\d+e\+09', 'a database with no index is collected');

$cluster->make_t('mixed');
$cluster->sql(<<'SQL');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CREATE INDEX lazy ON t USING global (n) WITH (mode = async);
CALL wait_applied();
SELECT * FROM t WHERE k = 'bee';
SELECT * FROM t WHERE note = 'a private value';
SET global_index.max_staleness = 0;
SELECT * FROM t WHERE n = 10;
SQL
shows_ok(state => { index_name => 'g', state => 'ready' }, 1, 'state');
shows_ok(activity => { index_name => 'g', col => 'routed_reads' }, 1, 'counters');
shows_ok(entries => { index_name => 'g', col => 'size_bytes' }, '[1-9]\d+', 'size');
shows_ok(fallbacks => { index_name => 'lazy', server_name => 'shard2', reason => 'stale' }, 1, 'fallbacks');
shows_ok(missing => { table_name => 't', columns => 'note', col => 'calls' }, 1, 'advice');
alerts_ok(shows_ok(partition => { index_name => 'lazy', partition_name => 't3', col => 'lag_seconds' }, '\d[\d.e-]*', 'lag'),
	[], 'no alert while all is well');

$cluster->shard(2)->sql(q{INSERT INTO t VALUES (2, 20, 'ant')});
alerts_ok(shows_ok(entries => { index_name => 'g', col => 'duplicates_now' }, 1, 'a duplicate'),
	['DuplicateKeys'], 'it raises an alert');

$exporter->pump_nb;
unlike($log, qr/"level":"(?:warn|error)"/, 'the exporter has had nothing to complain of');

# The counter "duplicates" starts again from 0 here.
$coordinator->restart;
$cluster->wait_ready;
is($cluster->sql(q{SELECT duplicates_now FROM global_index.indexes WHERE index_name = 'g'}), 1, 'it outlasts a restart');
$cluster->sql('DELETE FROM t WHERE s = 2 AND id = 20');
shows_ok(entries => { index_name => 'g', col => 'duplicates_now' }, 0, 'and ends with one of its rows');

my ($gate, $writer) = map { GlobalIndex::Session->new($coordinator) } 1, 2;
$gate->ask(q{SELECT pg_advisory_lock(hashtext('after_prepare'))});
$writer->start_blocked(q{SET global_index.test_points = 'after_prepare:wait'; UPDATE t SET n = n + 1});
shows_ok(prepared => { server_name => 'shard2', outcome => 'running', col => 'transactions' }, 1, 'a prepared transaction');
$gate->ask('SELECT pg_advisory_unlock_all()');
is($writer->finish, '', 'which commits');

$cluster->wait_applied;
$cluster->shard(3)->stop('immediate');
alerts_ok(shows_ok(partition => { index_name => 'g', server_name => 'shard3', col => 'failing' }, 1, 'a dead shard'),
	['ShardFailing'], 'only it raises an alert');

done_testing();
