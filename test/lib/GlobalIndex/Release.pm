# A cluster that release 1.0 has set up, with an index of every kind, and the
# tests that it is whole once today's code has opened it.  release/ has the SQL.
package GlobalIndex::Release;

use strict;
use warnings FATAL => 'all';
use parent 'GlobalIndex::Cluster';

use File::Basename qw(dirname);
use File::Spec;
use GlobalIndex::Session;
use List::Util qw(head);
use PostgreSQL::Test::Utils;
use Test::More;

my $FOLDER = File::Spec->rel2abs(dirname(__FILE__) . '/../release');

# The tables in which k is unique
my @TABLES = qw(l m f r o w);
my @SERVERS = qw(shard2 shard3 ix);

sub _script
{
	my ($name) = @_;
	return slurp_file("$FOLDER/$name.sql");
}

# The argument is the folder of programs that have 1.0 installed.  test/run
# builds those from the repository's history.
sub new
{
	my ($class, $bindir) = @_;

	if (!$bindir)
	{
		my $reason = 'needs release 1.0, which "make test" builds in a clone that has the whole history';

		die "$reason\n" if $ENV{CI};
		plan skip_all => $reason;
	}

	my $self = $class->SUPER::new(
		install_path => dirname($bindir),
		shards => 0,
		conf => "global_index.test_points = 'worker_before_apply:wait'");

	$self->add_server($_)->sql('CREATE ROLE alice LOGIN; GRANT CREATE ON DATABASE postgres TO alice')
	  for @SERVERS;
	$self->server('ix')->sql('ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC');
	$self->sql('CREATE ROLE alice LOGIN');

	# Only shards are to be counted among those that a query contacts.
	$self->sql(q{DELETE FROM shards WHERE name = 'ix'});
	$self->sql(_script($_)) for qw(tables indexes);
	$self->wait_applied;
	is($self->version, '1.0', 'release 1.0 has made the indexes');
	$self->{members} = $self->_members;
	return $self;
}

sub version
{
	my ($self) = @_;
	return $self->sql(q{SELECT extversion FROM pg_extension WHERE extname = 'global_index'});
}

# What a rebuild would change.  l_mood is left out: interim_ok() rebuilds it.
sub _members
{
	my ($self) = @_;
	my $files = q{SELECT relfilenode FROM pg_class WHERE relkind = 'r' AND relname ~ '^entries' ORDER BY 1};

	return join "\n", (map { $self->server($_)->sql($files) } @SERVERS), $self->sql(<<~'SQL');
		SELECT index_name, partition_name, id, owner_epoch
		FROM global_index.watermarks w
		JOIN global_index.member m ON (m.indexrelid, m.partition) = (w.indexrelid, w.partition_relid)
		WHERE index_name <> 'l_mood' ORDER BY 1, 2
		SQL
}

# Stops the coordinator, and leaves records that it has not applied in the logs
# of shard2: those of a commit that failed half way, and of direct writes.  The
# optional code is the last to run on the coordinator.
sub stop_with_backlog
{
	my ($self, $last) = @_;
	my $session = GlobalIndex::Session->new($self->coordinator);
	my $half = "INSERT INTO r VALUES (2, 70, 'half', 170)";
	my $direct = join ';', map {
		("INSERT INTO $_ VALUES (2, 72, 'direct', 172)", "UPDATE $_ SET k = 'moved', n = 7 WHERE id = 2", "DELETE FROM $_ WHERE id = 4")
	} qw(m f o w);

	$session->sql("SET search_path = twin; $half; $direct; RESET search_path");
	$session->sql(q{SELECT pg_advisory_lock(hashtext('worker_before_apply'))});
	is($self->outcome("SET global_index.test_points = 'after_shard_commit:error'; $half"),
		'error P0001', 'a commit fails half way');
	$last->() if $last;
	$self->coordinator->stop;
	$self->shard(2)->sql($direct);
	return;
}

# Starts the coordinator's data directory with today's programs and library.
sub install_library
{
	my ($self) = @_;

	# PostgreSQL::Test::Cluster has no method for this.
	delete $self->coordinator->{_install_path};
	$self->coordinator->start;
	return;
}

sub update_ok
{
	my ($self) = @_;

	is($self->outcome('ALTER EXTENSION global_index UPDATE'), '', 'the extension is updated');
	return isnt($self->version, '1.0', 'to a later version');
}

# Tests that statements have the same outcome on the tables and on their twins,
# and that the outcome matches.
sub _agree_ok
{
	my ($self, $name, $outcome, @statements) = @_;
	my @answers = split /\n/, $self->sql(join ';', 'SET global_index.max_staleness = 0',
		map { "SELECT same(\$\$$_\$\$)" } @statements);
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(join("\n", map { $answers[$_] =~ $outcome ? () : "$statements[$_]: $answers[$_]" } keys @statements),
		'', $name);
}

sub answers_ok
{
	my ($self, $name) = @_;
	my $keys = q{'K1', 'K2', 'K3', 'K4', 'K6', 'half', 'direct', 'moved', 'early', 'late'};

	return $self->_agree_ok(
		$name, qr/^\(/,
		(   map {
				(   "SELECT * FROM $_ WHERE k IN ($keys)",
					"SELECT id FROM $_ WHERE k IN ($keys)",
					"SELECT id FROM $_ WHERE n = 7",
					"SELECT id FROM $_ WHERE n IN (101, 102, 104, 106, 172)")
			} @TABLES, 'v'),
		'SELECT k FROM v WHERE id IN (1, 2, 92, 93)',
		q{SELECT count(*) FROM l WHERE mood = enum_last(NULL::mood)},
		q{SELECT id FROM m WHERE lower(k) COLLATE "C" IN ('k1', 'k2', 'k4', 'k6', 'moved')},
		'SELECT id, note FROM m WHERE live AND n > 100 ORDER BY n DESC NULLS LAST, id LIMIT 40');
}

# Between installing the library and updating the extension, a write may also be
# refused, if the error says what to do.
sub interim_ok
{
	my ($self) = @_;
	my $refusal = qr/HINT: .*ALTER EXTENSION global_index UPDATE/;
	my $direct = 'UPDATE m SET n = 7 WHERE id = 18';

	is($self->version, '1.0', 'the extension is not updated yet');
	$self->answers_ok('reads are right before the update');

	# Writes to a shard are refused until the worker has moved its objects.
	$self->wait_applied;
	for my $table (@TABLES)
	{
		for my $write ("INSERT INTO $table VALUES (2, 80, 'early', 180)",
			"INSERT INTO $table VALUES (2, 82, 'K1', 182)",
			"UPDATE $table SET n = 7 WHERE k = 'K9'",
			"DELETE FROM $table WHERE k = 'K8'")
		{
			my (undef, undef, $error) = $self->coordinator->psql('postgres', $write,
				timeout => $PostgreSQL::Test::Utils::timeout_default);

			like($error, $write =~ /'K1'/ ? qr/duplicate key|$refusal/ : qr/\A\z|$refusal/,
				"before the update: $write");
			$self->sql("SET search_path = twin; $write") if $error !~ /ERROR/;
		}
	}
	is($self->shard(2)->outcome($direct), '', 'a direct write is still accepted');
	$self->sql("SET search_path = twin; $direct");

	is($self->outcome(q{ALTER TYPE mood RENAME VALUE 'glad' TO 'merry'; REINDEX INDEX l_mood}),
		'', 'a split key can be renamed, and its index rebuilt');
	like(($self->coordinator->psql('postgres', q{SELECT global_index.split_key('l_n', '[101]', 2)}))[2],
		$refusal, 'no further key can be split');
	$self->wait_applied;
	$self->_splits_ok;
	return $self->answers_ok('reads are right after all that');
}

sub _splits_ok
{
	my ($self) = @_;

	return is(
		$self->sql(
			join ';',
			map { "SELECT count(DISTINCT index_partition) FROM global_index.locate($_)" } q{'l_n', 7},
			q{'f_n', 7}, q{'l_mood', enum_last(NULL::mood)}),
		"2\n3\n4",
		'split keys stay split');
}

sub _entries
{
	my ($self, $index, $key) = @_;
	return $self->sql("SELECT count(*) FROM global_index.locate('$index', '$key')");
}

sub whole_ok
{
	my ($self) = @_;

	$self->wait_applied;
	$self->answers_ok('reads are right');
	is($self->faults, '', 'verify finds nothing');
	is($self->_entries('r_k', 'half'), 1, 'the row of the failed commit has its entry');
	for my $table (qw(m f o w))
	{
		is(join(' ', map { $self->_entries("${table}_k", $_) } qw(direct moved K2 K4)),
			'1 1 0 0', "the direct writes to $table have arrived");
	}
	is($self->contacted("SELECT * FROM $_ WHERE k = 'K6'"), '{shard2}', "reads of $_ are routed")
	  for qw(m r o);
	is($self->contacted(q{SELECT * FROM w WHERE k = 'K1'}), '{}', 'also to a partition with no B-tree');
	$self->_splits_ok;

	$self->_agree_ok('keys stay taken', qr/^error 23505$/,
		(map { ("INSERT INTO $_ VALUES (2, 90, 'K1')", "UPDATE $_ SET k = 'K6' WHERE id = 1") } @TABLES),
		"INSERT INTO r VALUES (3, 91, 'half')",
		"INSERT INTO o VALUES (3, 91, 'direct')");
	$self->_agree_ok('and so do row keys that no B-tree guards', qr/^error 23505$/,
		map { ("INSERT INTO $_ VALUES (1, 1, 'other')", "INSERT INTO $_ VALUES (2, 6, 'other')") } qw(v w));
	$self->_agree_ok('writes work', qr/^changed 1$/,
		'INSERT INTO v VALUES (1, 93)', 'INSERT INTO v VALUES (2, 92)',
		map {
			(   "INSERT INTO $_ VALUES (2, 92, 'late', 7)",
				"UPDATE $_ SET n = 7 WHERE k = 'K12'",
				"DELETE FROM $_ WHERE k = 'K14'",
				"UPDATE $_ SET k = 'K14' WHERE k = 'K13'")
		} @TABLES);
	is( $self->outcome(
			q{SET ROLE alice; UPDATE o SET k = 'hers' WHERE k = 'K16'; SELECT id FROM o WHERE k = 'hers';
			  RESET ROLE; UPDATE twin.o SET k = 'hers' WHERE k = 'K16'}),
		16,
		'also for an owner who is no superuser');

	$self->wait_applied;
	$self->answers_ok('reads see them');
	return is($self->faults, '', 'and they leave no faults');
}

sub nothing_rebuilt_ok
{
	my ($self) = @_;
	return is($self->_members, $self->{members}, 'members, owner epochs and entry tables are those of 1.0');
}

sub gets_btree_ok
{
	my ($self) = @_;
	my $btrees = q{SELECT count(*) FROM pg_index WHERE indrelid = 'v1'::regclass AND indisunique};

	is($self->sql($btrees), 0, 'a row key has no B-tree unasked');
	like(($self->coordinator->psql('postgres', 'REINDEX INDEX v_id'))[2],
		qr/\A\S* WARNING: .*CREATE UNIQUE INDEX/s, 'REINDEX says how to make that of a shard');
	return is($self->sql($btrees), 1, 'and makes that of a local partition');
}

# The argument is the outcome of a direct write under an index with no option.
sub direct_writes_ok
{
	my ($self, $expected) = @_;
	my $write = "UPDATE %s SET k = 'straight' WHERE id = 20";

	is($self->shard(2)->outcome(sprintf $write, 'r'), 'error 55000', 'direct_writes = refuse still holds');
	for my $table (qw(m f o w))
	{
		my $outcome = $self->shard(2)->outcome(sprintf $write, $table);

		is($outcome, $expected, "a direct write to $table: " . ($expected || 'accepted'));
		$self->sql(sprintf $write, "twin.$table") if $outcome eq '';
	}
	$self->wait_applied;
	return is($self->faults, '', 'the indexes follow');
}

# The indexes that have this value of direct_writes among their options
sub indexes_with
{
	my ($self, $value) = @_;

	return $self->sql(<<~"SQL");
		SELECT string_agg(index_name, ', ' ORDER BY index_name COLLATE "C") FROM global_index.indexes
		WHERE pg_get_indexdef(indexrelid) ~ 'direct_writes=''?$value'
		SQL
}

sub keeps_accepting_ok
{
	my ($self) = @_;

	is($self->indexes_with('accept'), 'Odd; m, f_k, f_n, l_k, l_mood, l_n, m_k, m_lower, o_k, o_n, v_id, v_k, w_k',
		'the indexes say that they accept direct writes');
	is($self->indexes_with('refuse'), 'r_k', 'but for the one that did not');
	return $self->direct_writes_ok('');
}

sub _objects_in
{
	my ($schemas) = @_;

	return "SELECT pg_describe_object(classid, objid, 0) FROM pg_depend JOIN pg_namespace n
			ON refclassid = n.tableoid AND refobjid = n.oid WHERE nspname ~ '$schemas' ORDER BY 1";
}

sub _becomes_empty_ok
{
	my ($self, $schemas, $name) = @_;

	for my $server (@SERVERS)
	{
		my $node = $self->server($server);

		eval { $node->wait_until('NOT EXISTS (' . _objects_in($schemas) . ')') } or note $@;
		is($node->sql(_objects_in($schemas)), '', "$name on $server");
	}
	return;
}

# Returns code that drops what is on the index servers now.  After a restore,
# that belongs to a coordinator that is gone, and no other one removes it.
sub entry_remover
{
	my ($self) = @_;
	my %drops = map {
		$_ => $self->server($_)->sql(
			q{SELECT format('DROP TABLE %s CASCADE;', oid::regclass) FROM pg_class
			  WHERE relkind = 'r' AND relname ~ '^(entries|seal)_'})
	} @SERVERS;

	return sub {
		$self->server($_)->sql($drops{$_}) for @SERVERS;
		$self->sql("SELECT global_index.cleanup('$_')") for @SERVERS;
	};
}

sub migrated_ok
{
	my ($self) = @_;
	return $self->_becomes_empty_ok('^global_index_shard$', 'nothing is left in the schema of 1.0');
}

# How often each fact of schema.sql holds on a node.  What is drawn at random or
# counted up is left out, and so is the memory of a former owner.
sub _schema
{
	my ($node) = @_;
	my %facts;

	for (split /\n/, $node->sql(_script('schema')))
	{
		s/[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}/RANDOM/g;
		s/(::oid = '|"place": ")\d[\d ]*/$1OID/g;
		s/"(fenced|replaced|tenure)": (?:null|\[.*?\]|\{(?:"[^"]*"|[^"}])*\})/"$1": HISTORY/g;
		s/\b(global_index_shard)_[0-9a-f]+_\d+_/$1_STORE_/g;
		s/\b(entries|apply|seal)_\w+/$1_ID/g;
		s/(GlobalIndex_[a-z_]+)\d+/$1OID/g;
		$facts{$_}++;
	}
	return \%facts;
}

# Drops the extension, and makes it and the indexes anew with today's code.  Tests
# that this leads to the same objects on every server.
sub equals_fresh_ok
{
	my ($self) = @_;
	my %nodes = (coordinator => $self->coordinator, map { $_ => $self->server($_) } @SERVERS);
	my $is_settled = 'NOT EXISTS (TABLE global_index.leftover)';
	my $accepting = $self->indexes_with('accept');

	$self->wait_until($is_settled);
	my %updated = map { $_ => _schema($nodes{$_}) } keys %nodes;

	$self->sql(q{SELECT 'DROP INDEX ' || indexrelid::regclass FROM global_index.indexes \gexec});
	$self->_becomes_empty_ok('^global_index', 'dropping the indexes leaves nothing');
	$self->wait_until($is_settled);
	$self->sql('DROP EXTENSION global_index; CREATE EXTENSION global_index');
	$self->shard(2)->sql('CREATE UNIQUE INDEX ON v (id); CREATE UNIQUE INDEX ON w (id)');
	$self->sql(_script('indexes'));
	$self->sql(qq{ALTER INDEX "$_" SET (direct_writes = accept)}) for split /, /, $accepting;
	$self->wait_applied;
	$self->wait_until($is_settled);

	for my $name (sort keys %nodes)
	{
		my ($updated, $fresh) = ($updated{$name}, _schema($nodes{$name}));
		my %all = (%$updated, %$fresh);
		my @differences = map {
			my $surplus = ($updated->{$_} // 0) - ($fresh->{$_} // 0);
			$surplus > 0 ? "only updated: $_" : $surplus < 0 ? "only fresh:   $_" : ()
		} sort keys %all;

		ok(%$fresh && !@differences, "the schema on $name equals a fresh one")
		  or diag join "\n", head(6, @differences), scalar(@differences) . ' differences in all';
	}
	return;
}

1;
