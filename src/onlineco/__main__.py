from onlineco.cli import main

main()
