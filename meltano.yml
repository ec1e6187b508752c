project_id: tap-bigquery
send_anonymous_usage_stats: false
plugins:
  extractors:
  - name: tap-bigquery
    namespace: tap_bigquery
    pip_url: -e .
    executable: tap-bigquery
    capabilities:
    - about
    - activate-version
    - batch
    - catalog
    - discover
    - schema-flattening
    - state
    - stream-maps
    - structured-logging
    settings_group_validation:
    - [project_id]
    # Defaults are the tap's own: see docs/settings.md.
    settings:
    - name: project_id
      kind: string
      description: The project that owns the datasets.
    - name: billing_project
      kind: string
      description: The project that runs and pays for jobs and reads.
    - name: location
      kind: string
      description: Where jobs run, such as `EU`. Each table's own if unset.
    - name: auth_type
      kind: options
      options:
      - {label: service_account, value: service_account}
      - {label: oauth, value: oauth}
      description: '`service_account` or `oauth`.'
    - name: google_application_credentials
      kind: string
      sensitive: true
      description: 'A service-account key or another Google credentials file: its JSON, or its path.'
    - name: client_id
      kind: string
      description: The OAuth client's id.
    - name: client_secret
      kind: string
      sensitive: true
      description: The OAuth client's secret.
    - name: refresh_token
      kind: string
      sensitive: true
      description: The OAuth refresh token.
    - name: impersonate_service_account
      kind: string
      description: The email of a service account to act as.
    - name: drive_access
      kind: boolean
      description: Ask for the Drive scope, for tables backed by Sheets.
    - name: filter_schemas
      kind: array
      description: The datasets to discover; all if empty.
    - name: dataset_id
      kind: string
      description: One dataset to discover, added to `filter_schemas`.
    - name: filter_tables
      kind: array
      description: The tables to discover, as names or shell patterns; all if empty.
    - name: sharded_tables
      kind: array
      description: Patterns of base names whose `_YYYYMMDD` tables form one stream.
    - name: queries
      kind: array
      description: 'Custom streams: `name`, `sql`, and optionally `replication_key` and `primary_keys`.'
    - name: default_replication_method
      kind: options
      options:
      - {label: LOG_BASED, value: LOG_BASED}
      - {label: FULL_TABLE, value: FULL_TABLE}
      description: '`LOG_BASED` or `FULL_TABLE`, in place of the method that discovery would pick.'
    - name: replication_key_column
      kind: string
      description: The TIMESTAMP, DATETIME or DATE column to replicate by, in each table that has it.
    - name: start_date
      kind: string
      description: The earliest key to read when there is no bookmark, inclusive. Temporal keys only.
    - name: end_date
      kind: string
      description: The key or shard before which reading stops, exclusive. Temporal keys only.
    - name: late_row_days
      kind: integer
      description: How far behind the bookmark a large table is checked for changes; 0 turns every check off.
    - name: lookback_seconds
      kind: integer
      description: A margin behind the bookmark that every run reads again.
    - name: skip_unchanged_tables
      kind: boolean
      description: Run no job for a table whose metadata shows no change. On unless `api_endpoint` is `http://`.
    - name: stream_options
      kind: object
      description: '`custom_where_clauses` and `primary_keys`, by a stream''s name or a glob.'
    - name: datetime_zone
      kind: string
      description: The time zone of DATETIME columns, which are then sent as TIMESTAMPs are.
    - name: google_storage_bucket
      kind: string
      description: Export through this bucket, a name or `gs://bucket/prefix`, and send BATCH files.
    - name: staging_dataset
      kind: string
      description: A writable dataset, `name` or `project.name`, to compare views in and for very large results.
    - name: maximum_bytes_billed
      kind: integer
      description: Refuse any job or direct read that would bill more bytes.
    - name: job_labels
      kind: object
      description: Labels to put on every job.
    - name: retry_seconds
      kind: integer
      description: How long a failing request is retried.
    - name: request_timeout_seconds
      kind: integer
      description: How long one request may stay silent.
    - name: api_endpoint
      kind: string
      description: The BigQuery API's URL. `BIGQUERY_EMULATOR_HOST` if unset.
    - name: storage_read_endpoint
      kind: string
      description: The Storage Read API's URL.
    - name: gcs_endpoint
      kind: string
      description: Cloud Storage's URL. `STORAGE_EMULATOR_HOST` if unset.
    - name: token_endpoint
      kind: string
      description: The URL that exchanges an OAuth refresh token.
    - name: iam_endpoint
      kind: string
      description: The IAM Credentials API's URL, for impersonation.
    - name: batch_config
      kind: object
      description: Write BATCH files in place of RECORD messages.
    - name: max_record_count
      kind: integer
      description: Send at most this many rows a stream, and leave state and versions alone.
    - name: report_path
      kind: string
      description: Write a JSON report of the run to this file.
    - name: use_singer_decimal
      kind: boolean
      description: Send decimals as strings of format `x-singer.decimal`.
    - name: emit_activate_version_messages
      kind: boolean
      description: Send ACTIVATE_VERSION after a whole copy, so that it replaces the old one.
    - name: stream_maps
      kind: object
      description: Rename, drop, filter or compute streams and fields, in the Singer SDK's syntax.
    - name: stream_map_config
      kind: object
      description: Values that stream map expressions read as `config`.
    - name: faker_config
      kind: object
      description: '`seed` and `locale` of `fake` in stream map expressions. Needs the `faker` package.'
    - name: flattening_enabled
      kind: boolean
      description: Turn the fields of structs into columns. Needs `flattening_max_depth`.
    - name: flattening_max_depth
      kind: integer
      description: How many levels of structs are flattened.
    - name: flattening_max_key_length
      kind: integer
      description: The longest name of a flattened column.
    - name: flattening_separator
      kind: string
      description: What joins the parts of a flattened name; `__` if unset.
  - name: tap-bigquery-files
    namespace: tap_bigquery_files
    pip_url: -e .  # -e .[s3] to read from S3
    executable: tap-bigquery-files
    capabilities:
    - about
    - activate-version
    - batch
    - catalog
    - discover
    - schema-flattening
    - state
    - stream-maps
    - structured-logging
    settings_group_validation:
    - [protocol, file_path]
    # Defaults are the tap's own: see docs/files.md.
    settings:
    - name: stream_name
      kind: string
      description: The name of the stream.
    - name: protocol
      kind: options
      options:
      - {label: file, value: file}
      - {label: s3, value: s3}
      - {label: gcs, value: gcs}
      description: Where the files are.
    - name: file_path
      kind: string
      description: A folder, `bucket/folder` or one file. Subfolders are read too.
    - name: file_regex
      kind: string
      description: Read only the files whose full path matches from its start.
    - name: file_type
      kind: options
      options:
      - {label: delimited, value: delimited}
      - {label: jsonl, value: jsonl}
      - {label: avro, value: avro}
      - {label: parquet, value: parquet}
      description: How every file is read.
    - name: fail_when_no_files_found
      kind: boolean
      description: Fail if no file matches.
    - name: compression
      kind: options
      options:
      - {label: detect, value: detect}
      - {label: none, value: none}
      - {label: zip, value: zip}
      - {label: bz2, value: bz2}
      - {label: gzip, value: gzip}
      - {label: lzma, value: lzma}
      - {label: xz, value: xz}
      description: How files are unpacked; `detect` goes by extension.
    - name: encoding
      kind: string
      description: The encoding of delimited and JSON Lines files.
    - name: additional_info
      kind: boolean
      description: Add the `_sdc_` columns, which incremental replication needs.
    - name: start_date
      kind: string
      description: Skip files modified before this time.
    - name: delimited_error_handling
      kind: options
      options:
      - {label: fail, value: fail}
      - {label: ignore, value: ignore}
      description: What a bad row does.
    - name: delimited_delimiter
      kind: string
      description: One character, or `detect`.
    - name: delimited_quote_character
      kind: string
      description: One character, or `none`.
    - name: delimited_escape_character
      kind: string
      description: One character that makes the next plain text.
    - name: delimited_header_skip
      kind: integer
      description: Lines to skip above the header.
    - name: delimited_footer_skip
      kind: integer
      description: Lines to skip at the end.
    - name: delimited_override_headers
      kind: array
      description: Column names, for files without a header.
    - name: jsonl_error_handling
      kind: options
      options:
      - {label: fail, value: fail}
      - {label: ignore, value: ignore}
      description: What a bad line does.
    - name: jsonl_sampling_strategy
      kind: options
      options:
      - {label: all, value: all}
      - {label: first, value: first}
      description: Which rows of each file give the keys.
    - name: jsonl_type_coercion_strategy
      kind: options
      options:
      - {label: any, value: any}
      - {label: string, value: string}
      - {label: envelope, value: envelope}
      description: How JSON values are typed.
    - name: avro_type_coercion_strategy
      kind: options
      options:
      - {label: convert, value: convert}
      - {label: envelope, value: envelope}
      description: How Avro values are typed.
    - name: parquet_type_coercion_strategy
      kind: options
      options:
      - {label: convert, value: convert}
      - {label: envelope, value: envelope}
      description: How Parquet values are typed.
    - name: s3_anonymous_connection
      kind: boolean
      description: Reach S3 without credentials.
    - name: AWS_ACCESS_KEY_ID
      kind: string
      sensitive: true
      description: The S3 access key.
    - name: AWS_SECRET_ACCESS_KEY
      kind: string
      sensitive: true
      description: Its secret.
    - name: caching_strategy
      kind: options
      options:
      - {label: once, value: once}
      - {label: none, value: none}
      - {label: persistent, value: persistent}
      description: How long a remote file is kept on disk.
    - name: billing_project
      kind: string
      description: The project that runs and pays for jobs and reads.
    - name: auth_type
      kind: options
      options:
      - {label: service_account, value: service_account}
      - {label: oauth, value: oauth}
      description: '`service_account` or `oauth`.'
    - name: google_application_credentials
      kind: string
      sensitive: true
      description: 'A service-account key or another Google credentials file: its JSON, or its path.'
    - name: client_id
      kind: string
      description: The OAuth client's id.
    - name: client_secret
      kind: string
      sensitive: true
      description: The OAuth client's secret.
    - name: refresh_token
      kind: string
      sensitive: true
      description: The OAuth refresh token.
    - name: impersonate_service_account
      kind: string
      description: The email of a service account to act as.
    - name: request_timeout_seconds
      kind: integer
      description: How long one request may stay silent.
    - name: gcs_endpoint
      kind: string
      description: Cloud Storage's URL. `STORAGE_EMULATOR_HOST` if unset.
    - name: token_endpoint
      kind: string
      description: The URL that exchanges an OAuth refresh token.
    - name: iam_endpoint
      kind: string
      description: The IAM Credentials API's URL, for impersonation.
    - name: batch_config
      kind: object
      description: Write BATCH files in place of RECORD messages.
    - name: max_record_count
      kind: integer
      description: Send at most this many rows a stream, and leave state and versions alone.
    - name: report_path
      kind: string
      description: Write a JSON report of the run to this file.
    - name: use_singer_decimal
      kind: boolean
      description: Send decimals as strings of format `x-singer.decimal`.
    - name: emit_activate_version_messages
      kind: boolean
      description: Send ACTIVATE_VERSION after a whole copy, so that it replaces the old one.
    - name: stream_maps
      kind: object
      description: Rename, drop, filter or compute streams and fields, in the Singer SDK's syntax.
    - name: stream_map_config
      kind: object
      description: Values that stream map expressions read as `config`.
    - name: faker_config
      kind: object
      description: '`seed` and `locale` of `fake` in stream map expressions. Needs the `faker` package.'
    - name: flattening_enabled
      kind: boolean
      description: Turn the fields of structs into columns. Needs `flattening_max_depth`.
    - name: flattening_max_depth
      kind: integer
      description: How many levels of structs are flattened.
    - name: flattening_max_key_length
      kind: integer
      description: The longest name of a flattened column.
    - name: flattening_separator
      kind: string
      description: What joins the parts of a flattened name; `__` if unset.
  loaders:
  - name: target-jsonl
    namespace: target_jsonl
    pip_url: target-jsonl==0.1.4
    executable: target-jsonl
    settings:
    - name: destination_path
      kind: string
      value: output
      description: The folder that the files go to.
    - name: do_timestamp_file
      kind: boolean
      value: false
      description: Start a new file on each run, in place of appending.
