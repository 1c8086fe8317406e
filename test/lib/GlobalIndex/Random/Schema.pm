# A random table for test/t/random.pl: its column types, partitions and indexes.
#
# The table is r (s, id, a, b, c, live, note), partitioned by s and perhaps again
# by id.  The row key is (s, id).  The types of a, b and c vary, and their values
# come from small pools, so that keys collide often.  Some tables have a primary
# key on id alone, which is then the row key.  The table "wanted" has values to
# join with.
package GlobalIndex::Random::Schema;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(shuffle);

our @EXPORT_OK = qw(chance pick);

sub chance
{
	my ($probability) = @_;
	return rand() < $probability;
}

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

my @WORDS = ('', 'a', 'A', 'ab', 'aB', 'ab ', 'b%', q{o''b\\}, 'NULL', "\xc3\xa9", '{"x",}');

sub _word
{
	my ($n) = @_;
	return $WORDS[ $n % @WORDS ] . ($n < @WORDS ? '' : int($n / @WORDS));
}

# For each type: the text of its nth value, of which some have several spellings;
# other types that it is compared with; and expressions to index.
my @TYPES = (
	{
		name => 'int',
		value => sub { $_[0] - 5 },
		others => [qw(bigint smallint numeric)],
		expressions => [ '(%s / 2)', 'abs(%s)' ]
	},
	{ name => 'bigint', value => sub { $_[0] * 100_000_007 }, others => ['numeric'] },
	{
		name => 'numeric',
		value => sub { $_[0] == 3 ? 'NaN' : sprintf '%.*f', pick(2, 3, 4), $_[0] / 4 }
	},
	{
		name => 'float8',
		value => sub { (pick(qw(0 -0)), qw(NaN Infinity -Infinity))[ $_[0] ] // $_[0] / 7 }
	},
	{
		name => 'text',
		value => \&_word,
		others => ['varchar'],
		expressions => ['lower(%s)'],
		opclass => 'text_pattern_ops',
		like => 1
	},
	{ name => 'varchar(20)', value => \&_word, others => ['text'], like => 1 },
	{ name => 'char(8)', value => \&_word, like => 1 },
	{ name => 'text', collation => 'public.caseless', value => \&_word },
	{ name => 'text', collation => '"und-x-icu"', value => \&_word, like => 1 },
	{ name => 'bytea', value => sub { '\x' . ('00' x ($_[0] % 3)) . sprintf '%04x', $_[0] } },
	{
		name => 'date',
		value => sub { $_[0] == 1 ? 'infinity' : (1900 + $_[0]) . '-02-01' },
		others => ['timestamp']
	},
	{
		name => 'timestamptz',
		value => sub { (1900 + $_[0]) . '-01-01 ' . pick('12:00+00', '14:00+02') }
	},
	{ name => 'interval', value => sub { pick("$_[0] days", 24 * $_[0] . ' hours') } },
	{ name => 'uuid', value => sub { sprintf '%032x', $_[0] * 7919 } },
	{ name => 'int[]', value => sub { '{' . join(',', map { $_ || 'NULL' } split //, $_[0]) . '}' } },
	{ name => 'jsonb', value => sub { sprintf '{"n": %.*f}', pick(0, 1), $_[0] } },
	{ name => 'bit varying', value => sub { sprintf '%b', $_[0] }, unhashable => 1 },
	{ name => 'public.positive', value => sub { $_[0] + 1 }, others => ['bigint'] });

# What the types need, in every database.  Without ICU, fewer types are drawn.
sub prerequisites
{
	my ($has_icu) = @_;
	my $domain = 'CREATE DOMAIN positive AS int CHECK (VALUE > 0)';

	return "$domain; CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
	  if $has_icu;
	@TYPES = grep { ($_->{collation} // '') !~ /caseless|icu/ } @TYPES;
	return $domain;
}

# Parameters: shards (names of foreign servers), index_servers (likewise), number.
# The kinds of table take turns by that number, so that a few rounds have each.
sub new
{
	my ($class, %params) = @_;
	my $self = bless {
		%params,
		types => { map { $_ => pick(@TYPES) } qw(a b c) },
		pool => pick(12, 40, 300),
		foreign_share => (1, 0.5, 0, 1, 0.5)[ $params{number} % 5 ],
		accepts_direct_writes => $params{number} % 3 == 0,
		leaves => [],
		indexes => [],
		nindexes => 0
	}, $class;

	$self->{types}{id} = { name => 'int', value => sub { 1 + int rand 250 }, others => ['bigint'] };
	$self->{primary_key} =
	  { name => 'r_key', keys => [ { column => 'id', expression => 'id' } ], included => [], unique => 1, constraint => 1 }
	  if !$self->{accepts_direct_writes} && $params{number} % 2 == 0;
	$self->_add_partitions;
	return $self;
}

# An untyped literal for a column, from the table's pool or one of a given size.
sub value
{
	my ($self, $column, $pool) = @_;
	return q{'} . $self->{types}{$column}{value}->(int rand($pool // $self->{pool})) . q{'};
}

# A column's type, with its collation.
sub type
{
	my ($self, $column) = @_;
	return join ' COLLATE ', $self->{types}{$column}{name}, $self->{types}{$column}{collation} // ();
}

sub _bounds
{
	my ($strategy, $n) = @_;
	my @bounds;

	for my $i (0 .. $n - 1)
	{
		my %bound = (
			LIST => 'IN (' . join(', ', grep { $_ % $n == $i } 0 .. 11) . ')',
			RANGE => sprintf('FROM (%d) TO (%d)', 12 * $i / $n, 12 * ($i + 1) / $n),
			HASH => "WITH (MODULUS $n, REMAINDER $i)");
		push @bounds, "FOR VALUES $bound{$strategy}";
	}
	$bounds[ rand @bounds ] = 'DEFAULT' if $strategy ne 'HASH' && chance(0.3);
	return @bounds;
}

sub _add_partitions
{
	my ($self) = @_;
	my $number = 0;

	$self->{strategy} = pick(qw(LIST RANGE HASH));
	for my $bound (_bounds($self->{strategy}, pick(2, 3, 4, 6)))
	{
		my $name = 'r' . $number++;

		if (chance(0.15))
		{
			push @{ $self->{branches} },
			  "CREATE TABLE $name PARTITION OF r $bound PARTITION BY HASH (id)";
			$self->_add_leaf("${name}_$_", $name, (_bounds('HASH', 2))[$_]) for 0, 1;
			next;
		}
		$self->_add_leaf($name, 'r', $bound);
	}
	return;
}

sub _add_leaf
{
	my ($self, $name, $parent, $bound) = @_;
	my $server = chance($self->{foreign_share}) ? pick(@{ $self->{shards} }) : undef;

	push @{ $self->{leaves} },
	  { name => $name, parent => $parent, bound => $bound, server => $server };
	return;
}

sub leaves
{
	my ($self) = @_;
	return @{ $self->{leaves} };
}

sub is_local
{
	my ($self) = @_;
	return !grep { $_->{server} } $self->leaves;
}

sub _columns
{
	my ($self) = @_;
	return ('s int NOT NULL', 'id int NOT NULL', (map { "$_ " . $self->type($_) } qw(a b c)), 'live bool', 'note text');
}

sub _primary_key
{
	my ($self) = @_;
	return $self->{primary_key} ? "CONSTRAINT $self->{primary_key}{name} PRIMARY KEY (id)" : ();
}

# The table for a partition, with the columns in any order.
sub table
{
	my ($self, $name) = @_;
	my $row_key = $self->{primary_key} ? 'id' : 's, id';

	return "CREATE TABLE $name (" . join(', ', shuffle($self->_columns), "PRIMARY KEY ($row_key)") . ')';
}

sub twin_table
{
	my ($self) = @_;
	return 'CREATE TABLE r (' . join(', ', $self->_columns, 'UNIQUE (s, id)', $self->_primary_key) . ')';
}

# Its rows are numbered by n.  Their values repeat, and some are null.
sub wanted_table
{
	my ($self) = @_;
	my @columns = qw(id a b c);
	my @rows = map {
		'(' . join(', ', $_, map { chance(0.1) ? 'NULL' : $self->value($_) } @columns) . ')'
	} 1 .. 300;

	return 'CREATE TABLE wanted (n int, ' . join(', ', map { "$_ " . $self->type($_) } @columns) . '); '
	  . 'INSERT INTO wanted VALUES ' . join(', ', @rows) . '; ANALYZE wanted';
}

# The statements that make the partitioned table, once the shards have theirs.
sub partitioned_table
{
	my ($self) = @_;
	my @statements = (
		'CREATE TABLE r (' . join(', ', $self->_columns, $self->_primary_key) . ") PARTITION BY $self->{strategy} (s)",
		@{ $self->{branches} // [] });

	for my $leaf ($self->leaves)
	{
		push @statements,
		  $leaf->{server}
		  ? "CREATE FOREIGN TABLE $leaf->{name} (" . join(', ', shuffle($self->_columns))
		  . ") SERVER $leaf->{server} OPTIONS (batch_size '" . pick(1, 10) . q{')}
		  : $self->table($leaf->{name}),
		  "ALTER TABLE $leaf->{parent} ATTACH PARTITION $leaf->{name} $leaf->{bound}";
	}
	return @statements;
}

sub _key
{
	my ($self, $column) = @_;
	my $expressions = $self->{types}{$column}{expressions};

	return {
		column => $column,
		expression => $expressions && chance(0.3) ? sprintf(pick(@$expressions), $column) : $column,
		opclass => chance(0.25) ? $self->{types}{$column}{opclass} : undef,
		descending => chance(0.25),
		nulls_first => chance(0.3)
	};
}

# A key as CREATE INDEX and ORDER BY have it.
sub ordering
{
	my ($self, $key, $backward) = @_;

	return join ' ', $key->{expression}, ($key->{descending} xor $backward) ? 'DESC' : 'ASC',
	  'NULLS', ($key->{nulls_first} xor $backward) ? 'FIRST' : 'LAST';
}

sub _placement
{
	my ($self, $index) = @_;
	my ($first, @others) = @{ $index->{keys} };
	my @options;

	return if $self->{types}{ $first->{column} }{unhashable};
	return if @others && $first->{expression} ne $first->{column};

	if ($self->{foreign_share} == 1 && chance(0.6))
	{
		$index->{on_servers} = 1;
		push @options, q{servers = '} . join(', ', @{ $self->{index_servers} }) . q{'};
	}
	if (@options || chance(0.4))
	{
		$index->{index_partitions} = pick(2, 4, 5);
		push @options, "index_partitions = $index->{index_partitions}",
		  @others ? "hash_columns = '$first->{column}'" : ();
	}
	return @options;
}

sub _index_definition
{
	my ($self, $index, $method, @with) = @_;
	my @keys = map { $self->ordering({ %$_, expression => join ' ', $_->{expression}, $_->{opclass} // () }, 0) }
	  @{ $index->{keys} };
	my @include = @{ $index->{included} } ? 'INCLUDE (' . join(', ', @{ $index->{included} }) . ')' : ();
	my @nulls = $index->{nulls_equal} ? 'NULLS NOT DISTINCT' : ();

	return join ' ', "ALTER TABLE r ADD CONSTRAINT $index->{name} UNIQUE", @nulls,
	  '(' . join(', ', map { $_->{column} } @{ $index->{keys} }) . ')', @include, @with
	  if $index->{constraint};
	return join ' ', 'CREATE', $index->{unique} ? 'UNIQUE' : (), "INDEX $index->{name} ON r",
	  $method ? "USING $method" : (), '(' . join(', ', @keys) . ')', @include, @nulls, @with,
	  $index->{predicate} ? "WHERE $index->{predicate}" : ();
}

# A new index, which belongs to the table once it is passed to add_index().
sub random_index
{
	my ($self) = @_;
	my @columns = shuffle(qw(a b c));
	my $unique = chance(0.6);
	my $constraint = $unique && chance(0.5);
	my $index = {
		name => 'g' . $self->{nindexes}++,
		keys => [
			map { $constraint ? { column => $_, expression => $_ } : $self->_key($_) }
			  splice @columns, 0, pick(1, 1, 2, 2, 3)
		],
		included => [ grep { chance(0.25) } @columns, 'note' ],
		unique => $unique,
		constraint => $constraint,
		nulls_equal => $unique && chance(0.25),
		predicate => !$constraint && chance(0.3) ? pick('live', "note = 'x'", 'id % 3 > 0') : undef
	};
	my @options = $self->_placement($index);

	$index->{async} = !$index->{unique} && chance(0.25);
	push @options, 'mode = async' if $index->{async};
	push @options, 'direct_writes = accept' if $self->accepts_direct_writes;

	# A unique index without the partition key becomes global by itself.
	$index->{definition} = $self->_index_definition(
		$index,
		$unique && chance(0.3) ? undef : 'global',
		@options ? 'WITH (' . join(', ', @options) . ')' : ());
	$index->{twin_definition} = $self->_index_definition($index, 'btree');
	$index->{removal} = $constraint ? "ALTER TABLE r DROP CONSTRAINT $index->{name}" : "DROP INDEX $index->{name}";
	return $index;
}

# Whether the table's indexes say so; otherwise they have the default.
sub accepts_direct_writes
{
	my ($self) = @_;
	return $self->{accepts_direct_writes};
}

sub indexes
{
	my ($self) = @_;
	my @indexes = (@{ $self->{indexes} }, $self->{primary_key} // ());

	return @indexes;
}

sub add_index
{
	my ($self, $index) = @_;
	return push @{ $self->{indexes} }, $index;
}

# Forgets the oldest index and returns it, if there are too many.
sub remove_surplus_index
{
	my ($self) = @_;
	return @{ $self->{indexes} } > 2 ? shift @{ $self->{indexes} } : ();
}

1;
